# An image of an unpacked release, from its top folder:
#   docker build -f share/muster/Dockerfile --target cpu -t muster:0.1.0 .
#   docker build -f share/muster/Dockerfile --target cuda -t muster-cuda:0.1.0 .
# A release brings all its libraries but glibc, those of CUDA too.
ARG BASE=debian:12-slim

FROM ${BASE} AS cpu
RUN groupadd --gid 7470 muster \
    && useradd --uid 7470 --gid 7470 --no-create-home --shell /usr/sbin/nologin muster \
    && install -d -o muster -g muster /var/lib/muster
# AWS's web identity trusts only the system's store, which a slim base lacks.
RUN store=/etc/ssl/certs/ca-certificates.crt \
    && mkdir -p /etc/ssl/certs \
    && { test -e $store || ln -s /opt/muster/lib/muster/ssl/cacert.pem $store; }
COPY lib/muster /opt/muster/lib/muster
COPY share/muster /opt/muster/share/muster
COPY bin /opt/muster/bin
ENV PATH=/opt/muster/bin:$PATH
# A number, so that the kubelet can tell that it is not root.
USER 7470:7470
WORKDIR /tmp
CMD ["muster", "--help"]

FROM cpu AS cuda
# Fails for a CPU release.
RUN test -e /opt/muster/lib/muster/libtorch_cuda.so
# NCCL opens these by name for InfiniBand and RoCE, and without them silently uses TCP.
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*
USER 7470:7470
# The container runtime mounts the host's driver, some runtimes in this folder.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
