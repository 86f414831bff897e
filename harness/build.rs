//! The compiler notices when an embedded file changes, but not when one is added.

fn main() {
    for dir in ["stacks", "bundles", "manifests", "node"] {
        println!("cargo::rerun-if-changed=embedded/fixtures/{dir}");
    }
    println!("cargo::rerun-if-changed=embedded/scenarios");
}
