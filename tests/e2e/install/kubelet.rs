//! What a kubelet does for a pod, without a container engine.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{each, text};
use crate::harness::{ControlPlane, Process, Run, decoded, locate, run, tool};

/// A pod's files, in a root folder that otherwise holds what the image does: the binary and its
/// libraries, and no shell. Its commands run there as the pod's user, with the pod's variables.
pub struct Pod<'a> {
    plane: &'a ControlPlane,
    pub object: Value,
    root: TempDir,
}

impl<'a> Pod<'a> {
    /// Creates a pod from a workload's template, and fills its volumes.
    pub fn create(plane: &'a ControlPlane, workload: &Value) -> Self {
        let mut object = workload["spec"]["template"].clone();
        object["kind"] = "Pod".into();
        object["metadata"]["generateName"] = workload["metadata"]["name"].clone();
        object["metadata"]["namespace"] = workload["metadata"]["namespace"].clone();
        let claims = each(&workload["spec"]["volumeClaimTemplates"]).iter();
        let claims = claims.map(|claim| json!({"name": claim["metadata"]["name"], "emptyDir": {}}));
        let volumes = each(&object["spec"]["volumes"]).iter().cloned().chain(claims).collect();
        object["spec"]["volumes"] = volumes;

        let pod = Self { plane, object: plane.create(object), root: image() };
        for mount in pod.containers().flat_map(|container| each(&container["volumeMounts"])) {
            pod.mount(mount);
        }
        // In place of the cluster's DNS.
        let hosts = plane.list("Service", "").into_iter().map(|service| {
            let (ip, metadata) = (text(&service["spec"]["clusterIP"]), &service["metadata"]);
            format!("{ip} {}.{}.svc\n", text(&metadata["name"]), text(&metadata["namespace"]))
        });
        fs::write(pod.path("/etc/hosts"), hosts.collect::<String>()).unwrap();
        pod
    }

    /// Where a path of the pod's is on this machine.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    pub fn container(&self, name: &str) -> &Value {
        self.containers().find(|container| container["name"] == name).unwrap()
    }

    /// A container's own command.
    pub fn command(&self, container: &str) -> Command {
        let variables = self.variables(container);
        let expand = |arg: &Value| {
            let substitute = |arg: String, (name, value): (&String, &String)| {
                arg.replace(&format!("$({name})"), value)
            };
            variables.iter().fold(text(arg).to_owned(), substitute)
        };
        let mut command = self.exec(container, "");
        command.args(each(&self.container(container)["args"]).iter().map(expand));
        command
    }

    pub fn start(&self, container: &str) -> Process {
        Process::spawn(self.command(container))
    }

    /// What `kubectl exec -c CONTAINER -- service-ca WORDS` runs.
    pub fn exec(&self, container: &str, words: &str) -> Command {
        let mut command = tool("unshare");
        command.env_clear().envs(self.variables(container)).arg("--root").arg(self.root.path());
        if rustix::process::geteuid().is_root() {
            let user = &self.object["spec"]["securityContext"]["runAsUser"];
            // A change of user clears the death signal, so setpriv sets it again.
            command.arg(locate("setpriv")).args(["--clear-groups", "--pdeathsig=KILL"]);
            command.args([format!("--reuid={user}"), format!("--regid={user}")]);
        } else {
            command.arg("--map-current-user");
        }
        command.arg("service-ca").args(words.split_whitespace());
        command
    }

    /// The pod's address: that of the Service in front of it, which is on loopback.
    pub fn ip(&self) -> String {
        let services = self.plane.list("Service", self.namespace());
        let selects =
            |service: &&Value| service["spec"]["selector"] == self.object["metadata"]["labels"];
        text(&services.iter().find(selects).unwrap()["spec"]["clusterIP"]).into()
    }

    /// Runs one of the first container's probes.
    pub fn passes(&self, probe: &str) -> bool {
        let container = &self.object["spec"]["containers"][0];
        let get = &container[probe]["httpGet"];
        let port =
            each(&container["ports"]).iter().find(|port| port["name"] == get["port"]).unwrap();
        let url = format!("http://{}:{}{}", self.ip(), port["containerPort"], text(&get["path"]));
        tool("curl").args(["--fail", "--max-time", "60", &url]).run().succeeded()
    }

    fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    fn containers(&self) -> impl Iterator<Item = &Value> {
        let spec = &self.object["spec"];
        each(&spec["initContainers"]).iter().chain(each(&spec["containers"]))
    }

    fn variables(&self, container: &str) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::from([
            ("PATH".into(), "/usr/local/bin".into()),
            ("KUBERNETES_SERVICE_HOST".into(), self.plane.address().ip().to_string()),
            ("KUBERNETES_SERVICE_PORT".into(), self.plane.address().port().to_string()),
        ]);
        let ip = self.ip();
        for variable in each(&self.container(container)["env"]) {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                // The pod shares this machine's network, where tests listen on loopback only.
                Some(value) => Some(value.replace("0.0.0.0", &ip)),
                None if secret.is_null() => Some(self.namespace().into()),
                None => self.files("Secret", &secret["name"]).remove(text(&secret["key"])),
            };
            variables.extend(value.map(|value| (text(&variable["name"]).into(), value)));
        }
        variables
    }

    fn mount(&self, mount: &Value) {
        let volumes = each(&self.object["spec"]["volumes"]);
        let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let folder = self.path(text(&mount["mountPath"]));
        fs::create_dir_all(&folder).unwrap();
        if volume["emptyDir"].is_object() {
            open_up(&folder, 0o777);
        }
        let sources = [volume].into_iter().chain(each(&volume["projected"]["sources"]));
        for (name, content) in sources.flat_map(|source| self.contents(source)) {
            fs::write(folder.join(name), content).unwrap();
        }
    }

    fn contents(&self, source: &Value) -> BTreeMap<String, String> {
        let one = |name: &str, content| BTreeMap::from([(name.to_owned(), content)]);
        if let Some(token) = source.get("serviceAccountToken") {
            let metadata = &self.object["metadata"];
            let spec = json!({
                "audiences": Vec::from_iter(token.get("audience")),
                "boundObjectRef":
                    {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
            });
            let account = text(&self.object["spec"]["serviceAccountName"]);
            one(text(&token["path"]), self.plane.token(self.namespace(), account, spec))
        } else if source["configMap"]["name"] == "kube-root-ca.crt" {
            one("ca.crt", fs::read_to_string(self.plane.ca_file()).unwrap())
        } else if source["downwardAPI"].is_object() {
            one("namespace", self.namespace().into())
        } else if let Some(config_map) = source.get("configMap") {
            self.files("ConfigMap", &config_map["name"])
        } else if let Some(secret) = source.get("secret") {
            self.files("Secret", &secret["secretName"])
        } else {
            BTreeMap::new()
        }
    }

    fn files(&self, kind: &str, name: &Value) -> BTreeMap<String, String> {
        let object = self.plane.find(kind, &format!("{}/{}", self.namespace(), text(name)));
        let data = object.iter().filter_map(|object| object["data"].as_object()).flatten();
        let content = |value| if kind == "Secret" { decoded(value) } else { text(value).into() };
        data.map(|(key, value)| (key.clone(), content(value))).collect()
    }
}

/// The files of deploy/Dockerfile, and setpriv to become the pod's user.
fn image() -> TempDir {
    let root = TempDir::new().unwrap();
    open_up(root.path(), 0o755);
    let (binary, setpriv) = (env!("CARGO_BIN_EXE_service-ca"), locate("setpriv"));
    let libraries = run("ldd", &[binary]) + &run("ldd", &[setpriv.to_str().unwrap()]);
    let mut copy = tool("cp");
    copy.args(["--parents", "--dereference", "--target-directory"]).arg(root.path()).arg(setpriv);
    copy.args(libraries.split_whitespace().filter(|word| word.starts_with('/'))).run().ok();
    tool("install")
        .args(["-D", binary])
        .arg(root.path().join("usr/local/bin/service-ca"))
        .run()
        .ok();
    fs::create_dir_all(root.path().join("etc")).unwrap();
    root
}

fn open_up(folder: &Path, mode: u32) {
    fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
}
