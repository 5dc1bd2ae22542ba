# Serves every model that is promoted in the shared workspace. It needs a key first:
#   kubectl create secret generic defectfarm-api --from-literal=key="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: defectfarm-endpoint
spec:
  serveConfigV2: |
    applications:
      - name: defectfarm
        import_path: defectfarm.serving.deployment:application
        args: {replicas: 2}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsUser: 1000, fsGroup: 1000}
          volumes:
            - name: workspace
              persistentVolumeClaim: {claimName: defectfarm-workspace, readOnly: true}
          containers:
            - name: ray-head
              image: defectfarm:0.1.0  # yours, built from cluster/Dockerfile
              env:
                - {name: DEFECTFARM_HOME, value: /workspace}
                - name: DEFECTFARM_API_KEY
                  valueFrom:
                    secretKeyRef: {name: defectfarm-api, key: key}
              volumeMounts:
                - {name: workspace, mountPath: /workspace}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: "4", memory: 8Gi}
