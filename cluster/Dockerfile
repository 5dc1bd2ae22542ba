# One image for the head and the workers. Its torch uses a GPU if the container is given one.
#   docker build -f cluster/Dockerfile -t defectfarm .
FROM python:3.14-slim-trixie

# KubeRay's probes call wget, and `ray up` copies files with rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY lib /src/lib
COPY jobs /src/jobs
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && rm -r /src
COPY jobs /opt/defectfarm/jobs

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
