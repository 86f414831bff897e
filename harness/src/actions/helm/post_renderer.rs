//! Makes Helm replace the images in the manifests that it has rendered, by passing them through `sed`.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::process::Command;

use crate::actions::ImageMap;

const PLUGIN: &str = "hubspoke-images";

/// `work` is a directory that outlives the command.
pub fn add(helm: &mut Command, images: &ImageMap, is_helm_4: bool, work: &Path) -> std::io::Result<()> {
    let script = work.join("images.sed");
    std::fs::write(&script, sed_script(images, work))?;
    let arguments = ["-E", "-f", &script.to_string_lossy()];
    if !is_helm_4 {
        helm.arg("--post-renderer=sed").args(arguments.map(|argument| format!("--post-renderer-args={argument}")));
        return Ok(());
    }
    // Helm 4 runs only a plugin as a post-renderer.
    let (plugins, command) = (work.join("plugins"), json!({"command": "sed", "args": arguments}));
    let plugin = json!({
        "apiVersion": "v1", "type": "postrenderer/v1", "name": PLUGIN, "version": "1.0.0",
        "runtime": "subprocess", "runtimeConfig": {"platformCommand": [command]},
    });
    std::fs::create_dir_all(plugins.join(PLUGIN))?;
    std::fs::write(plugins.join(PLUGIN).join("plugin.yaml"), plugin.to_string())?;
    helm.env("HELM_PLUGINS", plugins).args(["--post-renderer", PLUGIN]);
    Ok(())
}

/// After Helm has run, the name of an image that replaced nothing.
pub fn unused_image<'a>(images: &'a ImageMap, work: &Path) -> Option<&'a str> {
    let is_unused = |index: usize| !replaced_lines(work, index).metadata().is_ok_and(|file| file.len() > 0);
    images.entries().enumerate().find(|(index, _)| is_unused(*index)).map(|(_, (name, _))| name)
}

/// The file to which `sed` writes the lines that one entry has changed.
fn replaced_lines(work: &Path, index: usize) -> PathBuf {
    work.join(format!("replaced-{index}"))
}

/// Matches what [`ImageMap`] matches. `t` keeps a later entry from replacing the result of an earlier one.
fn sed_script(images: &ImageMap, work: &Path) -> String {
    const KEY: &str = r#"((^|[ {,])"?image"?: *["']?)"#;
    const REGISTRY: &str = r#"([^ "',}]*/)?"#;
    const TAG: &str = r#"([:@][^ "',}/]*)?"#;
    const END: &str = r#"([ "',}]|$)"#;
    let command = |(index, (name, new)): (usize, (&str, &str))| {
        let (name, record) = (name.replace('.', r"\."), replaced_lines(work, index));
        format!("s#{KEY}{REGISTRY}{name}{TAG}{END}#\\1{new}\\5#gw {}\nt\n", record.display())
    };
    images.entries().enumerate().map(command).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("  image: redis", "  image: new:1")]
    #[case("- image: \"r.io:5000/library/redis:7@sha256:0a\" # cache", "- image: \"new:1\" # cache")]
    #[case("{name: a, image: redis:7}", "{name: a, image: new:1}")]
    #[case("  image: redis-exporter:1", "  image: redis-exporter:1")]
    #[case("  image: redis:5000/other", "  image: redis:5000/other")]
    #[case("  myimage: redis", "  myimage: redis")]
    fn only_the_named_images_are_replaced(#[case] line: &str, #[case] expected: &str) {
        let images = serde_json::from_value(json!({"redis": "new:1", "new": "newer"})).unwrap();
        let work = tempfile::tempdir().unwrap();
        let mut sed = std::process::Command::new("sh");
        let output =
            sed.args(["-c", r#"echo "$0" | sed -E "$1""#, line, &sed_script(&images, work.path())]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().trim_end(), expected);
        assert_eq!(unused_image(&images, work.path()), Some(if line == expected { "redis" } else { "new" }));
    }
}
