# /job:worker. Each takes the lowest free task number, so a number says nothing of which pod it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: opmesh-worker
spec:
  # No replicas: the autoscaler owns that number, and each apply would reset it.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      terminationGracePeriodSeconds: 60 # Longer than --grace, for which it drains after SIGTERM.
      containers:
        - name: opmesh
          image: opmesh:0.1.0
          args:
            - worker
            - --coordinator=opmesh-coordinator:7470
            - --listen=0.0.0.0:7470
            - --advertise=$(POD_IP) # A Service may hide the address that a call comes from.
            - --threads=$(CPUS)
            - --data-root=/data
            - --grace=50
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: CPUS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}} # Replace it with a volume that all the workers share.
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opmesh-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: opmesh-worker}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opmesh-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
