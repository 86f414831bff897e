//! Tests the checkpoint store in a temporary directory.

use rstest::rstest;
use tempfile::TempDir;

use super::*;

const SIZE: usize = 10_000;

/// A store with room for two checkpoints.
struct TestStore {
    store: CheckpointStore,
    root: TempDir,
}

impl TestStore {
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
    let fixture = TestStore::new();
    assert_eq!(fixture.read("a"), None);
    fixture.add("a", b"first");
    fixture.add("a", b"second");
    assert_eq!(fixture.read("a").unwrap(), b"first");
}

#[test]
fn the_least_recently_used_checkpoint_is_evicted() {
    let fixture = TestStore::new();
    for (key, minutes) in [("older", 2), ("newer", 1)] {
        fixture.add(key, &[0; SIZE]);
        backdate(&fixture.store.dir.join(sha256(key)).join(INDEX), Duration::from_secs(minutes * 60));
    }
    fixture.read("older").unwrap();
    fixture.add("third", &[0; SIZE]);
    assert_eq!(["older", "newer", "third"].map(|key| fixture.keys().contains(&sha256(key))), [true, false, true]);

    assert!(fixture.add("huge", &[0; SIZE * 3]).to_string().contains(CAP_VARIABLE));
    assert_eq!((fixture.store.prune(), fixture.store.remove_all(), fixture.keys().len()), (0, 2, 0));
}

#[rstest]
#[case::cut_short(|dir: &Path| fs::write(dir.join("data"), b"who").unwrap())]
#[case::changed(|dir: &Path| fs::write(dir.join("data"), b"whale").unwrap())]
#[case::half_removed(|dir: &Path| fs::remove_file(dir.join("data")).unwrap())]
#[case::no_index(|dir: &Path| fs::remove_file(dir.join(INDEX)).unwrap())]
#[case::empty_index(|dir: &Path| fs::write(dir.join(INDEX), b"").unwrap())]
#[case::too_old(|dir: &Path| backdate(dir, LIFETIME))]
fn an_unusable_checkpoint_is_a_miss_and_can_be_saved_again(#[case] damage: fn(&Path)) {
    let fixture = TestStore::new();
    fixture.add("a", b"whole");
    damage(&fixture.store.dir.join(sha256("a")));
    assert_eq!(fixture.read("a"), None);
    fixture.add("a", b"again");
    assert_eq!(fixture.read("a").unwrap(), b"again");
}

#[test]
fn a_directory_of_the_users_is_never_removed() {
    let fixture = TestStore::new();
    for name in ["epoch-12", &sha256("weights")] {
        fs::create_dir(fixture.store.dir.join(name)).unwrap();
        fs::write(fixture.store.dir.join(name).join("model.bin"), "weights").unwrap();
    }
    fs::write(fixture.store.dir.join("epoch-12").join(INDEX), "{}").unwrap();
    fixture.add("a", b"whole");
    assert_eq!((fixture.store.remove_all(), fixture.keys().len()), (1, 2));
}
