ARG PYTHON=python:3.11.14-slim-bookworm

FROM ${PYTHON} AS build
WORKDIR /src
COPY requirements.lock requirements-dev.lock ./
RUN python -m venv /opt/pilotage
RUN /opt/pilotage/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r requirements.lock
# The build tools are pinned too, and stay out of the image.
RUN python -m venv /opt/build
RUN /opt/build/bin/pip install --no-cache-dir -c requirements-dev.lock hatchling
COPY pyproject.toml README.md ./
COPY app app
COPY plugins plugins
RUN /opt/build/bin/hatchling build -t wheel
RUN /opt/pilotage/bin/pip install --no-cache-dir --no-deps dist/*.whl

FROM ${PYTHON}
COPY --from=build /opt/pilotage /opt/pilotage
ENV PATH=/opt/pilotage/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["pilotage"]
CMD ["serve"]
