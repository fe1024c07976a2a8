//! Compiles the contract with protox, so that building needs no protoc.

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernelfleet");
    let services = ["kernelfleet/v1/agent_service.proto", "kernelfleet/v1/operator_service.proto"];
    let descriptors = protox::compile(services, ["."])?;
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        // Sorted maps encode to the same bytes every time, which batch digests rely on.
        .btree_map(".")
        .type_attribute(".", "#[non_exhaustive]")
        .compile_fds(descriptors)?;
    Ok(())
}
