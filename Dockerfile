# docker build -t fanin:cuda .
# docker build -t fanin:cpu --target cpu .

ARG PYTHON_IMAGE=python:3.11-slim-bookworm
ARG TORCH_VERSION=2.13.0


FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /src
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .


FROM ${PYTHON_IMAGE} AS base
# The compiler stays: a kernel that was not precompiled is compiled on first use.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
RUN groupadd --gid 10001 fanin \
    && useradd --uid 10001 --gid fanin --create-home fanin \
    && install -d -o fanin -g fanin /data /var/cache/fanin /opt/fanin/kernels \
    && python -m venv /opt/fanin/venv
COPY deploy/image/ /opt/fanin/
ENV PATH=/opt/fanin/venv/bin:$PATH \
    FANIN_HOST=0.0.0.0 \
    FANIN_PORT=8000 \
    FANIN_FLIGHT_PORT=8815 \
    FANIN_DATA_DIR=/data \
    FANIN_KERNEL_CACHE=/var/cache/fanin
EXPOSE 8000 8815
VOLUME ["/data"]
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "/opt/fanin/healthcheck.py"]
ENTRYPOINT ["sh", "/opt/fanin/entrypoint.sh"]
CMD ["serve"]


FROM base AS cpu
ARG TORCH_VERSION
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "${TORCH_CPU_INDEX}" "torch==${TORCH_VERSION}"
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir /wheels/*.whl
USER 10001:10001
# Not into the cache itself, which a volume would hide. The entry point links them in.
ARG PRECOMPILE="--target cpu"
RUN FANIN_KERNEL_CACHE=/opt/fanin/kernels fanin precompile ${PRECOMPILE}


# PyPI's torch brings CUDA's libraries and NVRTC, and the container runtime brings the driver.
FROM base AS cuda
ARG TORCH_VERSION
# Not auto, which would serve from the CPU if the GPU or its driver were unusable.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    FANIN_DEVICE=cuda
RUN pip install --no-cache-dir "torch==${TORCH_VERSION}"
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir /wheels/*.whl
USER 10001:10001
ARG PRECOMPILE="--target cpu --target cuda"
RUN FANIN_KERNEL_CACHE=/opt/fanin/kernels fanin precompile ${PRECOMPILE}
