# Packs what hack/build left in dist/. hack/image runs both steps.
FROM scratch

ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.title="azcni" \
      org.opencontainers.image.description="A CNI plugin for Azure VMs, with its installer and agent" \
      org.opencontainers.image.licenses="MIT" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"

COPY dist/bin/azcni dist/bin/azcni-agent dist/bin/azcni-install /usr/local/bin/
COPY LICENSE dist/NOTICE /usr/local/share/doc/azcni/

ENV PATH=/usr/local/bin
ENTRYPOINT ["azcni-install"]
