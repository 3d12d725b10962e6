apiVersion: apps/v1
kind: Deployment
metadata:
  name: opmesh-coordinator
spec:
  # Two at once, even during an update, would each get some of the workers. It keeps no state that a restart needs.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: coordinator}
    spec:
      containers:
        - name: opmesh
          image: opmesh:0.1.0
          args: [coordinator, "--listen=0.0.0.0:7470"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: opmesh-coordinator
spec:
  selector: {app.kubernetes.io/component: coordinator}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc, appProtocol: grpc}
