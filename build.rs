//! Generates the gRPC code. protox keeps the comments that reflection shows, and needs no protoc.

use std::{collections::HashMap, env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::FileDescriptorSet;
use tonic_prost_build::{Builder, configure};

const FILES: [&str; 4] = [
    "serviceca/v1/admin.proto",
    "serviceca/v1/authority.proto",
    "serviceca/v1/certificate.proto",
    "serviceca/v1/trust.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(FILES, ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let generate = |folder: &str, builder: Builder, descriptors| {
        fs::create_dir_all(out.join(folder))?;
        builder.out_dir(out.join(folder)).compile_fds(descriptors)
    };
    let api = configure().build_server(false).type_attribute(".", "#[non_exhaustive]");
    generate("api", api, descriptors.clone())?;
    let servers = configure().build_client(false).extern_path(".serviceca.v1", "crate::api");
    generate("servers", servers, descriptors.clone())?;
    generate("frozen", configure(), frozen(descriptors, &fs::read_to_string("proto/frozen.txt")?))?;
    Ok(())
}

/// Leaves out the types and members that `list` does not name.
fn frozen(mut descriptors: FileDescriptorSet, list: &str) -> FileDescriptorSet {
    let types: HashMap<_, Vec<_>> = list
        .lines()
        .map(str::split_whitespace)
        .filter_map(|mut words| Some((words.next()?, words.collect())))
        .collect();
    // Comments are found by position, so whatever is new goes last in its file or type.
    macro_rules! retain {
        ($items:expr, $members:ident) => {
            $items.retain_mut(|item| {
                let Some(members) = types.get(item.name()) else { return false };
                item.$members.retain(|member| members.contains(&member.name()));
                true
            })
        };
    }
    for file in descriptors.file.iter_mut().filter(|file| file.package() == "serviceca.v1") {
        retain!(file.message_type, field);
        retain!(file.enum_type, value);
        retain!(file.service, method);
    }
    descriptors
}
