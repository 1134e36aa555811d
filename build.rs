//! Turns on `src/tests`. The published crate has neither that folder nor this script.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=checkout");
}
