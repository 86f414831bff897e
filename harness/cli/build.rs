//! Strips the symbols from the programs that are copied into nodes, because a larger image means a slower boot.
//!
//! A profile can only strip a whole package, which would also empty the backtraces of the CLI and of the tests.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        for program in ["hubspoke-clock", "hubspoke-controllers", "hubspoke-proxy"] {
            println!("cargo::rustc-link-arg-bin={program}=-Wl,--strip-all");
        }
    }
}
