# A job of four trainers that need no MPI. Set the image, the config and the storage class. Then:
#
#   head -c 32 /dev/urandom >key && kubectl create secret generic clicks-key --from-file=key
#   kubectl apply -f distributed.yaml
#
# For another number of trainers, change completions, parallelism and the endpoints alike.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: clicks-work}
spec:
  accessModes: [ReadWriteMany]  # every trainer writes its part of a checkpoint
  resources:
    requests: {storage: 100Gi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: clicks-config}
data:
  job.conf: |
    [job]
    output = /work/clicks
    metrics_listen = 0.0.0.0:9090    # on the first trainer, for all of them

    [data]
    train = /work/logs               # a folder of files in Criteo's layout
    shard = splits

    [fields]
    click = label
    I1..I13 = number
    C1..C26 = category

    [train]
    batch_size = 4096

    [dist]
    endpoints = clicks-0.clicks:6000,clicks-1.clicks:6000,clicks-2.clicks:6000,clicks-3.clicks:6000
    key_file = /key/key
    connect_timeout = 15m            # Kubernetes waits up to 6 minutes to replace a failed pod
---
# The service gives each pod its name. The trainers need those names before any of them is ready.
apiVersion: v1
kind: Service
metadata: {name: clicks}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: clicks}
  ports:
    - {name: trainers, port: 6000}
---
# The key encrypts the trainers' traffic. This policy also keeps other pods from their port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: clicks}
spec:
  podSelector:
    matchLabels: {app: clicks}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: clicks}
      ports:
        - {port: 6000}
    - ports:
        - {port: 9090}
---
# When a pod is lost the others exit, all are replaced, and the job resumes from its last checkpoint.
apiVersion: batch/v1
kind: Job
metadata: {name: clicks}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 1000
  podFailurePolicy:
    rules:
      - action: FailJob  # status 2 is a wrong config, which no restart corrects
        onExitCodes: {containerName: trainer, operator: In, values: [2]}
  template:
    metadata:
      labels: {app: clicks}
    spec:
      subdomain: clicks
      restartPolicy: Never
      terminationGracePeriodSeconds: 300  # for a last checkpoint. A kill loses nothing either
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: clicks-work}}
        - {name: config, configMap: {name: clicks-config}}
        - {name: key, secret: {secretName: clicks-key}}
      containers:
        - name: trainer
          image: pipeline:1.0.0
          args: [-c, /config/job.conf, --trainer_id, $(TRAINER_ID)]
          env:
            - name: TRAINER_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          ports:
            - {name: trainers, containerPort: 6000}
            - {name: metrics, containerPort: 9090}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: key, mountPath: /key, readOnly: true}
          resources:
            requests: {cpu: "8", memory: 16Gi}
            limits: {cpu: "8", memory: 16Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
