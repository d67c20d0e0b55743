# One trainer on a Kafka topic, and scorers that follow what it publishes on a shared volume.
# Set the image and the topic. It is checked against Kubernetes' schemas, and has not been run on a cluster.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: clicks}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: clicks-trainer}
spec:
  replicas: 1
  strategy: {type: Recreate}  # only one trainer may use the output folder
  selector:
    matchLabels: {app: clicks-trainer}
  template:
    metadata:
      labels: {app: clicks-trainer}
    spec:
      terminationGracePeriodSeconds: 300  # for a last checkpoint. A kill loses nothing either
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: clicks}}
      containers:
        - name: trainer
          image: pipeline:1.0.0
          args:
            - -c
            - conf/ctr-kafka.conf
            - data.train=kafka://kafka:9092/clicks
            - job.output=/work/clicks
            - job.metrics_listen=0.0.0.0:9090
            - table.max_memory=8G
          ports:
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: work, mountPath: /work}
          resources:
            requests: {cpu: "4", memory: 12Gi}
            limits: {cpu: "4", memory: 12Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: clicks-scorer}
spec:
  replicas: 3
  selector:
    matchLabels: {app: clicks-scorer}
  template:
    metadata:
      labels: {app: clicks-scorer}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: clicks, readOnly: true}}
      containers:
        - name: scorer
          image: pipeline:1.0.0
          args: [serve, /work/clicks, --listen, "0.0.0.0:8080"]
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: work, mountPath: /work, readOnly: true}
          resources:  # room for two models, while a new base is loaded
            requests: {cpu: "2", memory: 16Gi}
            limits: {cpu: "2", memory: 16Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
---
apiVersion: v1
kind: Service
metadata: {name: clicks-scorer}
spec:
  selector: {app: clicks-scorer}
  ports:
    - {name: http, port: 80, targetPort: http}
