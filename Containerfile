# Packs what hack/build left in the folder DIST. hack/image runs both steps.
FROM scratch

ARG DIST=dist
ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.title="azcni" \
      org.opencontainers.image.description="A CNI plugin for Azure VMs, with its installer, agent, controller, policy engine and azcnictl" \
      org.opencontainers.image.licenses="MIT" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"

# A link stays a link only when its whole folder is copied.
COPY $DIST/bin/ /usr/local/bin/
COPY LICENSE $DIST/NOTICE $DIST/azcni.cdx.json /usr/local/share/doc/azcni/

ENV PATH=/usr/local/bin
ENTRYPOINT ["azcni-install"]
