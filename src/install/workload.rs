//! What runs the pods, and the Service in front of them.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, StatefulSet, StatefulSetSpec},
        core::v1::{
            PersistentVolumeClaim, PersistentVolumeClaimSpec, Service, ServicePort, ServiceSpec,
            VolumeResourceRequirements,
        },
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString},
};
use kube::core::ObjectMeta;
use serde_json::{Value, to_value};

use super::{GRPC_PORT, HTTP_PORT, Installation, NAME, Storage, labels, namespaced, pod};

pub fn objects(install: &Installation) -> serde_json::Result<Vec<Value>> {
    let mut objects = vec![to_value(service(install))?];
    match &install.storage {
        Storage::Volume { class, size } => {
            objects.push(to_value(stateful_set(install, claim(class.clone(), size)))?);
        }
        Storage::Database { replicas, .. } => {
            objects.push(to_value(deployment(install, *replicas))?);
            objects.push(to_value(disruption_budget(install))?);
        }
    }
    Ok(objects)
}

fn service(install: &Installation) -> Service {
    let port = |name: &str, number: u16| ServicePort {
        name: Some(name.into()),
        port: number.into(),
        target_port: Some(IntOrString::String(name.into())),
        ..Default::default()
    };
    // A mesh would take a port named `grpc` for plain text.
    let grpc = ServicePort { app_protocol: Some("tls".into()), ..port("grpc", GRPC_PORT) };
    let acme = install
        .acme_port
        .map(|it| ServicePort { app_protocol: Some("tls".into()), ..port("acme", it) });
    let spec = ServiceSpec {
        selector: Some(labels()),
        ports: Some([grpc, port("http", HTTP_PORT)].into_iter().chain(acme).collect()),
        ..Default::default()
    };
    Service { metadata: namespaced(&install.namespace, NAME), spec: Some(spec), status: None }
}

fn stateful_set(install: &Installation, claim: PersistentVolumeClaim) -> StatefulSet {
    let spec = StatefulSetSpec {
        replicas: Some(1),
        service_name: Some(NAME.into()),
        // Lets a pod that waits unready get changed flags, though not in every Kubernetes version.
        pod_management_policy: Some("Parallel".into()),
        selector: pod::selector(),
        template: pod::template(install),
        volume_claim_templates: Some(vec![claim]),
        ..Default::default()
    };
    StatefulSet { metadata: namespaced(&install.namespace, NAME), spec: Some(spec), status: None }
}

fn claim(class: Option<String>, size: &str) -> PersistentVolumeClaim {
    let requests = Some([("storage".into(), Quantity(size.into()))].into());
    PersistentVolumeClaim {
        metadata: ObjectMeta { name: Some(pod::DATA_VOLUME.into()), ..Default::default() },
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            storage_class_name: class,
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            ..Default::default()
        }),
        status: None,
    }
}

fn deployment(install: &Installation, replicas: u16) -> Deployment {
    let spec = DeploymentSpec {
        replicas: Some(replicas.into()),
        selector: pod::selector(),
        template: pod::template(install),
        ..Default::default()
    };
    Deployment { metadata: namespaced(&install.namespace, NAME), spec: Some(spec), status: None }
}

fn disruption_budget(install: &Installation) -> PodDisruptionBudget {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        selector: Some(pod::selector()),
        // A replica that serves nobody must not hold up a drain.
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        min_available: None,
    };
    let metadata = namespaced(&install.namespace, NAME);
    PodDisruptionBudget { metadata, spec: Some(spec), status: None }
}
