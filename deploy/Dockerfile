# From the repository's root:  docker build -f deploy/Dockerfile -t IMAGE .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /image/usr/local --no-track
# The C library that the binary links to, and the public roots, for systemRoots and PostgreSQL.
RUN cp --parents --dereference --target-directory /image /etc/ssl/certs/ca-certificates.crt \
      $(ldd /image/usr/local/bin/service-ca | grep -o '/[^ ]*') \
 && install -d -m 1777 /image/tmp \
 && install -d -o 65532 -g 65532 /image/var/lib/service-ca

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /image/var/lib/service-ca /var/lib/service-ca
ENV PATH=/usr/local/bin
USER 65532:65532
WORKDIR /var/lib/service-ca
EXPOSE 8443 8080
ENTRYPOINT ["service-ca"]
CMD ["serve"]
