# docs/building.md says how to build and run this image.
FROM node:22-bookworm-slim AS node

FROM rust:1-bookworm AS release
ARG UPSTREAM=prism
# npm makes the chat page.
COPY --from=node /usr/local/ /usr/local/
WORKDIR /source
COPY . .
RUN scripts/release-cli /release \
    && tar -xzf /release/*.tar.gz -C /usr/local/bin --strip-components 1 --wildcards '*/ambient-*'
RUN scripts/release-engine /release --upstream "$UPSTREAM" --managed --yes

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --home-dir /var/lib/ambient-engine --uid 1000 ambient
COPY --from=release /usr/local/bin/ambient-* /usr/local/bin/
USER ambient
ENV AMBIENT_ENGINE_HOME=/var/lib/ambient-engine NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=from=release,source=/release,target=/release \
    ambient-engine import /release/*.tar.zst --any-card && mkdir "$AMBIENT_ENGINE_HOME/weights"
VOLUME /var/lib/ambient-engine/weights
EXPOSE 8080
ENTRYPOINT ["ambient-engine", "up", "--supervise", "--host", "0.0.0.0"]
