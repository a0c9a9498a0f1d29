# Any service's image: build it with --build-arg SERVICE=node_agent, or all of them with deploy/images/push.
# Nothing runs on the target platform, so building for another needs no emulation.
ARG PYTHON_IMAGE=python:3.13-slim

FROM --platform=$BUILDPLATFORM $PYTHON_IMAGE AS libraries
RUN pip install --no-cache-dir uv==0.14.0 && apt-get update && apt-get install -y --no-install-recommends libdrm-common
# The base image ships no bytecode, and a read-only container would compile the standard library at every start.
RUN python -m compileall -q --invalidation-mode unchecked-hash -x site-packages /usr/local/lib/python3.13 \
    && mkdir /bytecode && cd / && find usr/local/lib/python3.13 -name site-packages -prune -o -name '*.pyc' -print0 \
    | xargs -0 cp --parents -t /bytecode
COPY requirements.lock deploy/images/install-libraries /
COPY deploy/images/libraries /lists
ARG TARGETARCH
# Only the AMD plugin reads amdgpu.ids, which has the names of AMD's models.
RUN /install-libraries "$TARGETARCH" /lists /requirements.lock /layers \
    && cp --parents /usr/share/libdrm/amdgpu.ids /layers/device_plugin_amd/other

FROM --platform=$BUILDPLATFORM $PYTHON_IMAGE AS code
ARG SERVICE
COPY libs/hami_sdk/src/hami_sdk /app/hami_sdk
COPY services/$SERVICE/src/hami_$SERVICE /app/hami_$SERVICE
COPY tools/cli/src/hami_cli /hami_cli
# The node agent's image also has the `hami` command, for `hami doctor`.
RUN if [ "$SERVICE" = node_agent ]; then mv /hami_cli /app && mkdir /app/bin \
    && printf '#!/usr/bin/env python\nfrom hami_cli.main import main\nmain()\n' >/app/bin/hami && chmod 755 /app/bin/hami; fi
# The files must be readable by the image's user, whatever their modes in the checkout.
RUN echo "from hami_$SERVICE.main import main; main()" >/app/__main__.py \
    && python -m compileall -q --invalidation-mode unchecked-hash /app && chmod -R a+rX /app

FROM $PYTHON_IMAGE
# These two layers are the same in every service's image, so a node pulls them once.
COPY --from=libraries /bytecode /
COPY --from=libraries /layers/common /
ARG SERVICE
# The two large libraries have a layer each, which the images that need them share.
COPY --from=libraries /layers/$SERVICE/numpy /
COPY --from=libraries /layers/$SERVICE/kubernetes /
COPY --from=libraries /layers/$SERVICE/other /
COPY --from=code /app /app
ENV PYTHONPATH=/app:/libs PATH=/app/bin:$PATH
USER 65532
ENTRYPOINT ["python", "/app"]
