//! Compiles the contract with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernelfleet");
    let services = ["kernelfleet/v1/agent_service.proto", "kernelfleet/v1/operator_service.proto"];
    tonic_prost_build::configure()
        // Sorted maps encode to the same bytes every time, which batch digests rely on.
        .btree_map(".")
        .type_attribute(".", "#[non_exhaustive]")
        .compile_fds(protox::compile(services, ["."])?)?;
    Ok(())
}
