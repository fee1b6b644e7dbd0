# One image for the server, the workers and the attackers. Build it from the project's root:
#   docker build -f deploy/Dockerfile -t byzmarina:local .
ARG PYTHON_IMAGE=python:3.14-slim-trixie

FROM ${PYTHON_IMAGE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

# The list of dependencies alone, so that no other change installs them again.
FROM base AS requirements
COPY pyproject.toml /
# The package's extras to add, separated by spaces, such as "transformers tensorboard".
ARG EXTRAS=""
RUN python -c "import sys, tomllib; \
project = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
extras = [project['optional-dependencies'][name] for name in sys.argv[1:]]; \
print(*sum(extras, project['dependencies']), sep='\n')" ${EXTRAS} > /requirements.txt

FROM base AS dependencies
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY constraints.txt /opt/
# One of PyTorch's own builds: cpu, or a CUDA version such as cu130.
ARG TORCH_VARIANT=cpu
RUN pip install -c /opt/constraints.txt torch \
    --index-url https://download.pytorch.org/whl/${TORCH_VARIANT}
COPY --from=requirements /requirements.txt /opt/
RUN pip install -c /opt/constraints.txt -r /opt/requirements.txt

FROM base AS wheel
COPY . /source
RUN python -m pip wheel --no-deps --wheel-dir /wheel /source

FROM dependencies
COPY --from=wheel /wheel /opt/wheel
RUN pip install --no-deps /opt/wheel/*.whl
# Every cache goes under /tmp, so that the root can be read-only. torch asks for a user's name.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba USER=byzmarina
# torch would hand some CUDA products to Triton, which needs a C compiler, and there is none here.
ENV TORCH_DISABLE_NATIVE_JIT=1
# GKE mounts the GPU's driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /code
USER 10001:10001
ENTRYPOINT ["byzmarina"]
CMD ["--help"]
