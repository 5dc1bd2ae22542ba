# One sweep on the cluster of raycluster.yaml. To go on after a fault, add --resume RUN.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: defectfarm-sweep
spec:
  entrypoint: python -m defectfarm run /opt/defectfarm/jobs/sweep-crop.yaml promote_as=demo
  clusterSelector:
    ray.io/cluster: defectfarm
