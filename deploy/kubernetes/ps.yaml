# /job:ps. The pod opmesh-ps-N is always task N, so a graph can name the worker that holds its variables.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: opmesh-ps
spec:
  replicas: 1
  serviceName: opmesh-ps
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: ps}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ps}
    spec:
      terminationGracePeriodSeconds: 60 # Longer than --grace, for which it drains after SIGTERM.
      containers:
        - name: opmesh
          image: opmesh:0.1.0
          args:
            - worker
            - --job=ps
            - --task=$(POD_INDEX)
            - --coordinator=opmesh-coordinator:7470
            - --listen=0.0.0.0:7470
            - --advertise=$(POD_IP)
            - --threads=$(CPUS)
            - --data-root=/data
            - --grace=50
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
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
        - {name: data, emptyDir: {}} # The same as the other workers', since streams run here too.
---
# A StatefulSet needs one.
apiVersion: v1
kind: Service
metadata:
  name: opmesh-ps
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: ps}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc, appProtocol: grpc}
