//! Opens report.html, search.html and trend.html in a real browser. This needs no Docker.

use serde_json::{Value, json};

use crate::support::*;
use crate::{merge, nights};

const BROWSERS: [&str; 3] = ["chromium-headless-shell", "chromium", "google-chrome"];
const HOSTILE: &str = r#"</style></option></pre><img src=x id="injected">"#;

/// Chooses options in the filters as a user would, and writes what it then sees into its own title.
const DRIVER: &str = r#"<iframe src="hubspoke-out/report.html" width="1200" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const choose = (name, option) => { page.querySelector(`select[name=${name}]`).value = option; };
  const visible = () => [...page.querySelectorAll('.row')].filter(row => frames[0].getComputedStyle(row).display != 'none');
  const counts = [visible().length];
  for (const [name, option] of [['cluster', 'spoke'], ['kind', 'Pod'], ['client', 'client-1']]) {
    choose(name, option);
    counts.push(visible().length);
  }
  const [step, change] = visible().map(row => row.textContent);
  const seen = JSON.stringify({counts, step, change, injected: !!page.getElementById('injected')});
  document.title = seen.replaceAll('<', '\\u003c').replaceAll('>', '\\u003e');
};
</script>"#;

const SEARCH_DRIVER: &str = r#"<iframe src="all/search.html" width="1200" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const cells = id => [...page.getElementById(id).rows].map(row => [...row.cells].map(cell => cell.textContent.trim()));
  const [clean, faulty] = [...page.querySelectorAll('.sides > div')].map(side => side.getBoundingClientRect());
  const seen = JSON.stringify({
    clients: cells('by-client'), faults: cells('by-fault'), times: cells('times')[1],
    isBeside: clean.top == faulty.top && clean.right < faulty.left,
    faultRows: page.querySelectorAll('.sides tr.fault').length,
    bugReport: page.querySelector('.bug-report').textContent,
    injected: !!page.getElementById('injected'),
  });
  document.title = seen.replaceAll('<', '\\u003c').replaceAll('>', '\\u003e');
};
</script>"#;

const COSTS_DRIVER: &str = r#"<iframe src="night-4/report.html" width="1200" height="900"></iframe>
<iframe src="hubspoke-out/trend.html" width="1200" height="900"></iframe><script>
onload = () => {
  const [report, trend] = [frames[0].document, frames[1].document];
  const cells = row => [...row.cells].map(cell => cell.textContent.trim());
  const memory = report.querySelector('.by-subjects path');
  const isDrawnAt = (x, y) => memory.isPointInStroke(new DOMPoint(x, y));
  const figure = [...trend.querySelector('.figures').rows].findLast(row => row.textContent.startsWith('peak memory'));
  const band = figure.querySelector('rect').getBoundingClientRect();
  const isInBand = point => { const {y, height} = point.getBoundingClientRect(); return band.top <= y + height / 2 && y + height / 2 <= band.bottom; };
  const seen = JSON.stringify({
    resources: cells(report.querySelector('.resources').rows[1]), missing: report.querySelector('.missing').textContent,
    drawn: [isDrawnAt(0, 199), isDrawnAt(100, 199), isDrawnAt(250, 199), isDrawnAt(1000, 0)],
    change: cells(trend.querySelector('.changes').rows[1]), spread: cells(figure).slice(2),
    points: [...figure.querySelectorAll('circle')].map(point => [isInBand(point), point.matches('.change')]),
    injected: [report, trend].some(page => page.getElementById('injected')),
  });
  document.title = seen.replaceAll('<', '\\u003c').replaceAll('>', '\\u003e');
};
</script>"#;

/// Opens the page `driver`, and returns the JSON that it writes into its title.
fn seen_by(driver: &str, workdir: &Workdir) -> Value {
    workdir.write("driver.html", driver);
    let is_installed = |name: &&str| tool(name).arg("--version").output().is_ok();
    let mut browser = tool(BROWSERS.into_iter().find(is_installed).expect("no browser; run `ci/setup browser`"));
    browser.args([
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    browser.arg(format!("--user-data-dir={}", workdir.path("profile").display()));
    let page = printed(browser.arg("--dump-dom").arg(workdir.path("driver.html")));
    let title = page.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0;
    serde_json::from_str(title).unwrap()
}

fn change(number: usize) -> Value {
    let client = if number.is_multiple_of(5) { HOSTILE.into() } else { format!("client-{}", number % 5) };
    let (cluster, kind) = (["hub", "spoke"][number % 2], ["Pod", HOSTILE][number / 2 % 2]);
    json!({
        "event": "objectChanged", "at": 2 + number, "cluster": cluster, "kind": kind, "object": "a/b", "change": "changed",
        "client": client, "fields": [{"path": "spec.text", "before": "1", "after": HOSTILE}],
    })
}

#[test]
fn the_timeline_is_filtered_and_stays_text() {
    let workdir = Workdir::new();
    let start = [
        json!({"event": "runStarted", "scenario": "s", "variant": "v", "stack": "none", "at": 0}),
        json!({"event": "booting", "run": "r", "clusters": ["hub", "spoke"], "at": 0}),
        json!({"event": "stepStarted", "step": "1", "name": "stop spoke", "clusters": ["spoke"], "fault": true, "at": 1}),
    ];
    let events: String = start.into_iter().chain((0..10_000).map(change)).map(|event| format!("{event}\n")).collect();
    workdir.write("hubspoke-out/run/events.jsonl", events);
    workdir.exits(0, &["report"]);
    let seen = seen_by(DRIVER, &workdir);

    assert_eq!([&seen["counts"], &seen["injected"]], [&json!([10_001, 5_001, 2_501, 501]), &json!(false)]);
    assert_has(seen["step"].as_str().unwrap(), &["step 1: stop spoke"]);
    assert_has(
        seen["change"].as_str().unwrap(),
        &["Pod a/b changed by client-1", &format!("~ spec.text: 1 → {HOSTILE}")],
    );
}

#[test]
fn a_search_shows_its_coverage_and_both_timelines_as_text() {
    let workdir = merge::workdir_with([merge::shard(1, "finding", HOSTILE), merge::shard(2, "pruned", "other")]);
    workdir.exits(1, &["merge", "a", "b", "--out", "all"]);
    let seen = seen_by(SEARCH_DRIVER, &workdir);

    let clients =
        json!([["Client", "findings", "pruned"], [format!("{HOSTILE} on hub"), "1", ""], ["other on hub", "", "1"]]);
    assert_eq!([&seen["clients"], &seen["faults"][1]], [&clients, &json!(["a 500", "1", "1"])]);
    assert_eq!(seen["times"], json!(["sweeps", "2", "2", "2.0 s", "4.0 s", "6.0 s", "8.0 s"]));
    assert_eq!(json!([seen["isBeside"], seen["faultRows"], seen["injected"]]), json!([true, 1, false]));
    assert_has(
        seen["bugReport"].as_str().unwrap(),
        &["### How to reproduce it", "    hubspoke run a/findings/t1.yaml"],
    );
}

#[test]
fn costs_are_plotted_against_subjects_and_nights_and_a_missing_figure_is_not_zero() {
    let workdir = Workdir::new();
    for (day, mebibytes) in (1..).zip([100, 110, 190, 200]) {
        nights::write_run(&workdir, &format!("night-{day}"), day, nights::measurement(HOSTILE, mebibytes), None);
    }
    workdir.exits(0, &["trend", "night-1", "night-2", "night-3", "night-4"]);
    let seen = seen_by(COSTS_DRIVER, &workdir);

    assert_eq!(seen["resources"], json!([HOSTILE, "200.0 MiB", "2.0 MiB", "2.0s", "20.0ms", "–", "0", "–"]));
    assert_eq!(seen["missing"], format!("Missing etcd's size: {HOSTILE}"));
    // The samples are at 0, 10, 25 and 100 subjects, and the second is missing.
    assert_eq!(seen["drawn"], json!([true, false, true, true]));
    let (figure, image) = (format!("peak memory of join/{HOSTILE}"), format!("manager sha256:{}", 190 << 20));
    let machine = "the machine's speed is unknown";
    assert_eq!(seen["change"], json!(["2027-01-03 (night-3)", figure, "110.0 MiB", "190.0 MiB", machine, image]));
    assert_eq!(seen["spread"], json!(["190.0 MiB to 200.0 MiB", "200.0 MiB"]));
    assert_eq!(seen["points"], json!([[false, false], [false, false], [true, true], [true, false]]));
    assert_eq!(seen["injected"], false);
}
