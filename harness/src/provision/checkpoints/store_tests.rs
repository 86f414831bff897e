use rstest::rstest;
use tempfile::TempDir;

use super::*;

const SIZE: usize = 10_000;

/// It has room for two checkpoints.
struct Bench {
    store: CheckpointStore,
    root: TempDir,
}

impl Bench {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let store = CheckpointStore { dir: root.path().join("checkpoints"), cap_bytes: SIZE as u64 * 5 / 2 };
        fs::create_dir(&store.dir).unwrap();
        Self { store, root }
    }

    fn add(&self, key: &str, content: &[u8]) -> SaveResult {
        let staged = tempfile::tempdir_in(&self.root).unwrap();
        fs::write(staged.path().join("data"), content).unwrap();
        self.store.add(&sha256(key), staged.path()).unwrap()
    }

    fn read(&self, key: &str) -> Option<Vec<u8>> {
        let parent = tempfile::tempdir_in(&self.root).unwrap();
        let copy = parent.path().join("copy");
        self.store.copy(&sha256(key), &copy).unwrap().then(|| fs::read(copy.join("data")).unwrap())
    }

    fn keys(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.store.dir).unwrap();
        let mut keys: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        keys.sort();
        keys
    }
}

fn backdate(path: &Path, by: Duration) {
    File::open(path).unwrap().set_modified(SystemTime::now() - by).unwrap();
}

#[test]
fn of_two_runs_that_save_one_key_the_first_wins() {
    let bench = Bench::new();
    assert_eq!(bench.read("a"), None);
    bench.add("a", b"first");
    bench.add("a", b"second");
    assert_eq!(bench.read("a").unwrap(), b"first");
}

#[test]
fn the_one_that_was_used_longest_ago_makes_room() {
    let bench = Bench::new();
    for (key, minutes) in [("older", 2), ("newer", 1)] {
        bench.add(key, &[0; SIZE]);
        backdate(&bench.store.dir.join(sha256(key)).join(INDEX), Duration::from_secs(minutes * 60));
    }
    bench.read("older").unwrap();
    bench.add("third", &[0; SIZE]);
    assert_eq!(["older", "newer", "third"].map(|key| bench.keys().contains(&sha256(key))), [true, false, true]);

    assert!(bench.add("huge", &[0; SIZE * 3]).to_string().contains(CAP_VARIABLE));
    assert_eq!((bench.store.prune(), bench.store.remove_all(), bench.keys().len()), (0, 2, 0));
}

#[rstest]
#[case::cut_short(|dir: &Path| fs::write(dir.join("data"), b"who").unwrap())]
#[case::changed(|dir: &Path| fs::write(dir.join("data"), b"whale").unwrap())]
#[case::half_removed(|dir: &Path| fs::remove_file(dir.join("data")).unwrap())]
#[case::no_index(|dir: &Path| fs::remove_file(dir.join(INDEX)).unwrap())]
#[case::empty_index(|dir: &Path| fs::write(dir.join(INDEX), b"").unwrap())]
#[case::too_old(|dir: &Path| backdate(dir, LIFETIME))]
fn one_that_is_of_no_use_is_a_miss_and_can_be_saved_again(#[case] harm: fn(&Path)) {
    let bench = Bench::new();
    bench.add("a", b"whole");
    harm(&bench.store.dir.join(sha256("a")));
    assert_eq!(bench.read("a"), None);
    bench.add("a", b"again");
    assert_eq!(bench.read("a").unwrap(), b"again");
}

#[test]
fn a_directory_of_the_users_is_never_removed() {
    let bench = Bench::new();
    for name in ["epoch-12", &sha256("weights")] {
        fs::create_dir(bench.store.dir.join(name)).unwrap();
        fs::write(bench.store.dir.join(name).join("model.bin"), "weights").unwrap();
    }
    fs::write(bench.store.dir.join("epoch-12").join(INDEX), "{}").unwrap();
    bench.add("a", b"whole");
    assert_eq!((bench.store.remove_all(), bench.keys().len()), (1, 2));
}
