# Ray on machines of your own, over SSH. See docs/cluster.md.
#   ray get-auth-token --generate && ray up cluster/ray-up.yaml
# Each machine needs Docker, the image of cluster/Dockerfile, and /mnt/defectfarm mounted from one
# shared file system and writable by user 1000.
cluster_name: defectfarm

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS_1, WORKER_ADDRESS_2]
auth:
  ssh_user: YOUR_USER

docker:
  image: defectfarm:0.1.0
  container_name: defectfarm
  pull_before_run: false
  run_options:
    - --volume /mnt/defectfarm:/workspace
    - --env DEFECTFARM_HOME=/workspace
    - --env HF_HOME=/workspace/huggingface
    - --env RAY_AUTH_MODE=token

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

# The job API stays on the head's loopback. `ray dashboard cluster/ray-up.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
