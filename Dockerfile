# An image for `cotenant serve` in a compose file, or to copy the binary from.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path harness --root /out

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/cotenant /usr/local/bin/cotenant
RUN useradd --create-home cotenant
USER cotenant
WORKDIR /home/cotenant
ENTRYPOINT ["cotenant"]
