//! The image and the steps of a release. `tests/pods` runs the image.

use std::{fs, net::TcpStream};

use serde_json::Value;

use super::{each, read, repository, text};
use crate::harness::{Process, Run, free_port, run, tool};

#[test]
fn a_release_has_one_digest_a_chart_an_sbom_and_an_image_that_a_registry_takes() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
    let (binary, out) = (path("service-ca"), path("release"));
    run("strip", &["-o", &binary, env!("CARGO_BIN_EXE_service-ca")]);
    let step = |name: &str, argument: &str| {
        tool(repository(".ci/release")).args([name, &out, argument]).run()
    };

    let digest = step("build", &binary).ok();
    let mut again = tool(repository("deploy/image/build"));
    assert_eq!(
        again.args([&path("again.tar"), &binary]).env("TZ", "Asia/Tokyo").run().ok(),
        digest
    );

    let version = env!("CARGO_PKG_VERSION");
    let tag = format!("v{version}");
    assert!(step("assemble", "v0.0.0").failure().contains("Cargo.toml says"));
    step("assemble", &tag).ok();
    let checked = tool("sha256sum").current_dir(&out).args(["--check", "SHA256SUMS"]).run().ok();
    assert_eq!(checked.lines().count(), 4, "the binary, the image, the chart and the SBOM");
    let sbom = fs::read(format!("{out}/service-ca-{version}.cdx.json")).unwrap();
    let sbom: Value = serde_json::from_slice(&sbom).unwrap();
    let has = |name| each(&sbom["components"]).iter().any(|it| it["name"] == name);
    assert!(has("aws-lc-sys") && has("tikv-jemallocator") && !has("proptest"));

    let address = format!("127.0.0.1:{}", free_port());
    let mut serve = tool("crane");
    serve.args(["registry", "serve", "--address", &address]);
    let registry = Process::spawn(serve);
    registry.wait_for("the registry listens", || TcpStream::connect(&address).ok());
    let name = format!("{address}/service-ca");
    step("push", &name).ok();
    let image = format!("{name}:{version}");
    let crane = |verb: &str| tool("crane").args([verb, &image]).run().json();
    let part = crane("manifest")["manifests"][0].take();
    assert_eq!(part["digest"], digest.trim());

    let platform = format!("--platform=linux/{}", text(&part["platform"]["architecture"]));
    let files = tool("crane").args(["export", &platform, &image, "-"]).run().bytes;
    let files = tool("tar").arg("-t").feed(files).ok();
    let programs: Vec<_> =
        files.lines().filter(|it| it.contains("bin/") && !it.ends_with('/')).collect();
    assert_eq!(programs, ["usr/local/bin/service-ca"]);
    let config = tool("crane").args(["config", &platform, &image]).run().json()["config"].take();
    let dockerfile = read("deploy/Dockerfile");
    for line in [
        format!("USER {}", text(&config["User"])),
        format!("ENV {}", text(&config["Env"][0])),
        format!("WORKDIR {}", text(&config["WorkingDir"])),
        format!("ENTRYPOINT {}", config["Entrypoint"]),
        format!("CMD {}", config["Cmd"]),
    ] {
        assert!(dockerfile.lines().any(|it| it == line), "the Dockerfile lacks {line}");
    }
}
