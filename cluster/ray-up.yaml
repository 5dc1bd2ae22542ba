# Ray on machines of your own, over SSH. See docs/cluster.md.
# Replace YOUR_USER and the addresses, the head's in two places, and then:
#   ray up cluster/ray-up.yaml
# Each machine needs Docker, rsync, the image of cluster/Dockerfile built for the SSH user's id,
# and /mnt/defectfarm mounted from one shared file system and writable by that user.
cluster_name: defectfarm
auth_mode: token  # `ray up` copies your token to every machine, and makes one if you have none

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS_1, WORKER_ADDRESS_2]
auth:
  ssh_user: YOUR_USER
  # It is copied to the head, which starts the workers with it. It can have no passphrase.
  ssh_private_key: ~/.ssh/defectfarm

docker:
  image: defectfarm:0.2.0
  container_name: defectfarm
  pull_before_run: false
  run_options:
    - --volume /mnt/defectfarm:/workspace
    - --env DEFECTFARM_HOME=/workspace
    - --env HF_HOME=/workspace/huggingface
    # Ray picks NVIDIA's runtime where there is one, and that shows no GPU without this.
    - --env NVIDIA_VISIBLE_DEVICES=all
  # To serve other hosts, the head needs a line DEFECTFARM_API_KEY=... in a file of its own:
  # head_run_options: [--env-file /etc/defectfarm.env]

# The job API stays on the head's loopback. `ray dashboard cluster/ray-up.yaml` tunnels to it.
# To let the head work too, take out --num-cpus and --num-gpus.
# The head is told its address, since Ray takes a loopback one if there is no route to the internet.
# Ray's newer autoscaler loses track of a head of this provider, and then starts no more workers.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --node-ip-address=HEAD_ADDRESS --port=6379
    --num-cpus=0 --num-gpus=0 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
