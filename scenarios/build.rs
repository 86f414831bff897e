//! Rebuilds this crate when a file is added. The compiler only notices changes to files that are already embedded.

fn main() {
    println!("cargo::rerun-if-changed=.");
}
