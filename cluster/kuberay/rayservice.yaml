# Serves every model that is promoted in the shared workspace. It needs a key first:
#   kubectl create secret generic defectfarm-api --from-literal=key="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: defectfarm-endpoint
spec:
  serveConfigV2: |
    proxy_location: Disabled  # the endpoint has a quicker gateway of its own, on the head
    applications:
      - name: defectfarm
        import_path: defectfarm.serving.deployment:application
        args: {host: 0.0.0.0, port: 8000, request_timeout_s: 120}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the gateway runs here, and no replica
      template:
        spec:
          restartPolicy: Never
          securityContext: &user {runAsUser: 1000, fsGroup: 1000}
          volumes: &volumes
            - name: workspace
              persistentVolumeClaim: {claimName: defectfarm-workspace, readOnly: true}
          containers:
            - name: ray-head
              image: &image defectfarm:0.2.0  # yours, built from cluster/Dockerfile
              env: &env
                - {name: DEFECTFARM_HOME, value: /workspace}
                - name: DEFECTFARM_API_KEY
                  valueFrom:
                    secretKeyRef: {name: defectfarm-api, key: key}
              volumeMounts: &mounts
                - {name: workspace, mountPath: /workspace}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    # Replicas follow the load, one to a CPU. Requests enter at the head, so KubeRay shows these
    # pods as not ready. Give them no readinessProbe: it would put them behind the Service.
    workerGroupSpecs:
      - groupName: replicas
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            volumes: *volumes
            containers:
              - name: ray-worker
                image: *image
                env: *env
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "4", memory: 8Gi}  # add nvidia.com/gpu: "1" to serve on GPUs
