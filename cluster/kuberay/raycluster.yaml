# A standing cluster whose GPU workers come and go with the work. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: defectfarm
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}  # drivers run here, and no work
    template:
      spec:
        restartPolicy: Never
        securityContext: &user {runAsUser: 1000, fsGroup: 1000}
        volumes: &volumes
          - name: workspace
            persistentVolumeClaim: {claimName: defectfarm-workspace}
        containers:
          - name: ray-head
            image: &image defectfarm:0.2.0  # yours, built from cluster/Dockerfile
            env:
              - &home {name: DEFECTFARM_HOME, value: /workspace}
              - &weights {name: HF_HOME, value: /workspace/huggingface}
              - name: DEFECTFARM_API_KEY  # only for `serve --detach`
                valueFrom:
                  secretKeyRef: {name: defectfarm-api, key: key, optional: true}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: serve, containerPort: 8000}
            volumeMounts: &mounts
              - {name: workspace, mountPath: /workspace}
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *user
          volumes: *volumes
          containers:
            - name: ray-worker
              image: *image
              env: [*home, *weights]
              volumeMounts: *mounts
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
