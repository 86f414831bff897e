//! Reads the CRDs from a chart's archive. In Helm 3, `helm show crds` joins the files without a separator.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::spec::{Located, PartialObject};

/// The objects in the `crds` directories of the chart and its subcharts. The files are written under `work`, so that an
/// error can name one.
pub fn read(archive: &Path, work: &Path) -> Result<Vec<PartialObject>> {
    let mut files = Vec::new();
    let unpacked = std::fs::read(archive).and_then(|archive| collect(&archive, &mut files));
    unpacked.input("cannot read the chart's archive")?;
    let mut crds = Vec::new();
    for (name, content) in files {
        let file = work.join(name.file_name().unwrap_or_default());
        std::fs::write(&file, content).environment("cannot write a chart's CRD")?;
        crds.extend(Located::read_manifests(&file)?.iter().map(|crd| PartialObject(crd.value().clone())));
    }
    Ok(crds)
}

fn collect(archive: &[u8], files: &mut Vec<(PathBuf, Vec<u8>)>) -> io::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let text = path.to_string_lossy().to_lowercase();
        // The first directory has the chart's name.
        let segments: Vec<&str> = text.split('/').skip(1).collect();
        let mut in_chart = &segments[..];
        while let ["charts", _, rest @ ..] = in_chart
            && !rest.is_empty()
        {
            in_chart = rest;
        }
        match in_chart {
            ["crds", .., name] if [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)) => {
                files.push((path, content));
            }
            ["charts", name] if name.ends_with(".tgz") => collect(&content, files)?,
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, format!("crds/{path}"), *content).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn every_crd_of_the_chart_and_its_subcharts_is_read() {
        let work = tempfile::tempdir().unwrap();
        let archive = chart(&[
            ("values.yaml", b"kind: Values"),
            ("crds/a.yaml", b"kind: A"),
            ("crds/b.yml", b"kind: B\n---\nkind: C\n"),
            ("crds/more/a.json", br#"{"kind": "D"}"#),
            ("crds/README.md", b"Not a CRD."),
            ("templates/crds/a.yaml", b"{{ template }}"),
            ("charts/plain/crds/a.yaml", b"kind: E"),
            ("charts/plain/charts/packed-1.0.0.tgz", &chart(&[("crds/a.yaml", b"kind: F")])),
        ]);
        std::fs::write(work.path().join("chart.tgz"), archive).unwrap();
        let crds = read(&work.path().join("chart.tgz"), work.path()).unwrap();
        assert_eq!(crds.iter().map(PartialObject::kind).collect::<String>(), "ABCDEF");
    }
}
