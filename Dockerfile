FROM rust:1.100-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

# The image holds no RabbitMQ: it measures the broker that QUEUECOST_URL names.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /work
COPY --from=build /source/target/release/queuecost /usr/local/bin/queuecost
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /work
ENTRYPOINT ["queuecost"]
