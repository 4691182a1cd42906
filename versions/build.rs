//! The build script of every package in this folder, which tells the sources their Cranelift.
//!
//! A package is named after its release, and gets `cfg(cranelift_N)` for each release up to that
//! one whose API differs from the last. Only `src/compat/release.rs` reads these.

const API_CHANGES: [u32; 3] = [137, 138, 139];

fn main() {
    let name = std::env::var("CARGO_PKG_NAME").expect("Cargo sets it");
    let minor = name.strip_prefix("clif-opt-").and_then(|it| it.parse::<u32>().ok());
    let minor = minor.expect("the package is called clif-opt-N");
    for release in API_CHANGES {
        println!("cargo::rustc-check-cfg=cfg(cranelift_{release})");
        if release <= minor {
            println!("cargo::rustc-cfg=cranelift_{release}");
        }
    }
    // The features that only the main package has.
    println!(r#"cargo::rustc-check-cfg=cfg(feature, values("text", "testing", "cli"))"#);
    println!("cargo::rerun-if-changed=../build.rs");
}
