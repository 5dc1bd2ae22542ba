# One image for the head and the workers. Its torch uses a GPU if the container is given one.
#   docker build -f cluster/Dockerfile -t defectfarm:0.2.0 .
FROM python:3.14-slim-trixie

# KubeRay's probes call wget. Under `ray up`, the head starts the workers with ssh and rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY lib /src/lib
COPY jobs /src/jobs
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -r /src
COPY jobs /opt/defectfarm/jobs

# For `ray up` this must be the id of the SSH user, who alone may read the mounted token.
ARG USER_ID=1000
RUN useradd --create-home --uid $USER_ID ray
USER ray
WORKDIR /home/ray
# `ray up` mounts the token under the HOME that the image states, or else under /root.
ENV HOME=/home/ray
# Without this file, a head asks the cloud metadata addresses where it runs.
RUN mkdir .ray && echo '{}' >ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
# NVIDIA_VISIBLE_DEVICES is left to whoever starts the container. Set here, it would show every
# GPU of a Kubernetes node to a pod that asked for none.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
