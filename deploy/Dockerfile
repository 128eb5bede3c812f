# For those who build with a container engine. deploy/image/build needs none.
# From the repository's root:  docker build -f deploy/Dockerfile -t IMAGE .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist --features jemalloc \
 && deploy/image/stage target/dist/service-ca /image

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /image/var/lib/service-ca /var/lib/service-ca
ENV PATH=/usr/local/bin
USER 65532:65532
WORKDIR /var/lib/service-ca
EXPOSE 8443 8080
ENTRYPOINT ["service-ca"]
CMD ["serve"]
