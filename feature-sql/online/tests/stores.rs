//! Runs of a set, and the files of the embedded store.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rusqlite::{Connection, params};
use tarn_online::{EmbeddedStore, Entry, Error, MemoryStore, NewSet, OnlineStore, Set, Snapshot};

/// The file of the set that [`run`] names.
const FILE: &str = "m.t.db";

fn write(store: &dyn OnlineStore, entries: &[Entry]) -> Result<(), Error> {
    let mut set = NewSet::new(run(1));
    entries.iter().for_each(|(key, value)| set.push(key, value));
    set.finish(store)
}

fn contents(store: &dyn OnlineStore) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut entries = BTreeMap::new();
    let mut add = |key: &[u8], value: &[u8]| {
        assert!(entries.insert(key.to_vec(), value.to_vec()).is_none());
    };
    store.scan(&run(1).set, &mut add).unwrap();
    entries
}

fn file_names(folder: &Path) -> Vec<String> {
    let files = folder.read_dir().unwrap().map(Result::unwrap);
    let mut names = Vec::from_iter(files.map(|file| file.file_name().into_string().unwrap()));
    names.sort();
    names
}

fn run(run: u32) -> Snapshot {
    Snapshot {
        set: Set {
            owner: "m".into(),
            token: "t".into(),
        },
        run,
    }
}

#[test]
fn a_run_leaves_the_one_before_it_readable() {
    let folder = tempfile::tempdir().unwrap();
    let open = || EmbeddedStore::at(folder.path().join("online"));
    assert!(matches!(run(1).read(&open(), &[]), Err(Error::Missing)));
    write(&open(), &[(b"a", b"1"), (b"b", b"2")]).unwrap();
    assert!(matches!(run(2).read(&open(), &[]), Err(Error::Missing)));

    let changes = [
        (b"a".into(), Some(b"1".into())),
        (b"b".into(), None),
        (b"c".into(), Some(b"3".into())),
    ];
    assert_eq!(run(2).amend(&open(), &changes, 1).unwrap(), 2);
    assert_eq!(
        run(1).read(&open(), &[b"b", b"c"]).unwrap(),
        [Some(b"2".into()), None]
    );
    let mut entries = Vec::<(Vec<u8>, Vec<u8>)>::new();
    run(2)
        .scan(&open(), &mut |key, value| entries.push((key.into(), value)))
        .unwrap();
    entries.sort();
    assert_eq!(
        entries,
        [(b"a".into(), b"1".into()), (b"c".into(), b"3".into())]
    );
    assert!(matches!(
        run(2).amend(&open(), &[], 1),
        Err(Error::Diverged)
    ));

    open().remove("m", &|token| token == "t").unwrap();
    assert!(matches!(run(2).read(&open(), &[b"a"]), Err(Error::Missing)));
}

fn stored_keys(store: &dyn OnlineStore) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    store
        .scan(&run(1).set, &mut |key, _| keys.push(key.to_vec()))
        .unwrap();
    keys.sort();
    keys
}

#[test]
fn a_removed_key_goes_once_no_run_that_has_it_can_be_read() {
    let store = MemoryStore::default();
    write(&store, &[(b"a", b"1"), (b"b", b"1"), (b"c", b"1")]).unwrap();
    run(2)
        .amend(&store, &[(b"a".into(), None), (b"b".into(), None)], 1)
        .unwrap();
    run(2).prune(&store, 1).unwrap();
    assert_eq!(run(1).read(&store, &[b"a"]).unwrap(), [Some(b"1".into())]);

    run(3)
        .amend(&store, &[(b"b".into(), Some(b"2".into()))], 1)
        .unwrap();
    run(3).prune(&store, 3).unwrap();
    assert_eq!(stored_keys(&store), [b"b", b"c"]);
    assert_eq!(
        run(3).read(&store, &[b"a", b"b"]).unwrap(),
        [None, Some(b"2".into())]
    );
    assert!(matches!(
        run(1).read(&store, &[b"a"]),
        Err(Error::Superseded)
    ));
    run(3).verify(&store).unwrap();
}

#[test]
fn a_set_of_format_1_loses_the_keys_that_it_had_only_marked_as_removed() {
    let store = MemoryStore::default();
    let state = [1_u64, 1, 2, 1, 0, 0].map(u64::to_le_bytes).concat();
    let value = [[1, 0, 0, 0, 2, 0, 0, 0].as_slice(), b"x"].concat();
    let removed = [[2, 0, 0, 0, 0, 0, 0, 0].as_slice(), &value].concat();
    store
        .put(
            &run(1).set,
            None,
            &state,
            &[(b"a", &removed), (b"b", &value)],
        )
        .unwrap();
    run(3).amend(&store, &[], 2).unwrap();
    run(3).prune(&store, 3).unwrap();
    assert_eq!(stored_keys(&store), [b"b"]);
    run(3).verify(&store).unwrap();
}

/// One of a few hundred keys. Bytes that end in their own CRC all have one hash, so a third collide.
fn key(number: u16) -> Vec<u8> {
    let mut key = number.to_le_bytes().to_vec();
    if number.is_multiple_of(3) {
        key.extend(crc32fast::hash(&key).to_le_bytes());
    }
    key
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_embedded_store_agrees_with_a_map(
        batches in vec(btree_map(0..300_u16, prop_oneof![Just(0), 1..200_usize, 9000..9001_usize], 0..200), 1..8),
        staged in 0..8_usize,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let embedded = EmbeddedStore::at(folder.path().join("online"));
        let map = MemoryStore::default();
        let set = run(1).set;
        let keys = Vec::from_iter((0..300).map(key));
        let keys = Vec::from_iter(keys.iter().map(Vec::as_slice));
        let mut state = None::<[u8; 1]>;
        for (index, lengths) in batches.iter().enumerate() {
            let next = [index as u8];
            let values = Vec::from_iter(lengths.values().map(|&length| vec![next[0]; length]));
            let changed = lengths.keys().map(|&number| keys[usize::from(number)]);
            let entries = Vec::from_iter(changed.zip(values.iter().map(Vec::as_slice)));
            let before = state.replace(next);
            let expected = before.as_ref().map(|state| &state[..]);
            map.put(&set, expected, &next, &entries).unwrap();
            if index < staged.min(batches.len() - 1) {
                embedded.stage(&set, expected, &next, &entries).unwrap();
                prop_assert!(matches!(embedded.get(&set, &[]), Err(Error::Missing)));
            } else {
                embedded.put(&set, expected, &next, &entries).unwrap();
                prop_assert_eq!(embedded.get(&set, &keys).unwrap(), map.get(&set, &keys).unwrap());
                prop_assert_eq!(contents(&embedded), contents(&map));
            }
        }
    }
}

#[test]
fn a_set_may_be_written_in_parts() {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::at(folder.path().join("online"));
    let mut set = NewSet::new(run(1));
    for number in 0..30_000_u32 {
        set.push(&number.to_le_bytes(), &number.to_be_bytes());
        if number % 11_000 == 0 {
            set.flush(&store).unwrap();
            assert_eq!(set.buffered_bytes(), 0);
        }
    }
    set.finish(&store).unwrap();
    run(1).verify(&store).unwrap();
    for number in (0..31_000_u32).step_by(97) {
        let expected = (number < 30_000).then(|| number.to_be_bytes().to_vec());
        assert_eq!(
            run(1).read(&store, &[&number.to_le_bytes()]).unwrap(),
            [expected]
        );
    }
}

#[test]
fn a_small_set_takes_little_memory() {
    let mut set = NewSet::new(run(1));
    (0..1000_u32).for_each(|number| set.push(&number.to_le_bytes(), b"1"));
    assert!(set.buffered_bytes() < 64_000, "{}", set.buffered_bytes());
}

#[test]
fn removing_a_set_stops_its_writer_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::at(folder.path());
    let mut set = NewSet::new(run(1));
    set.push(b"a", b"1");
    set.flush(&store).unwrap();
    store.remove("m", &|_| true).unwrap();
    set.push(b"b", b"2");
    assert!(matches!(set.finish(&store), Err(Error::Diverged)));
    assert_eq!(file_names(folder.path()), [""; 0]);
}

#[test]
fn a_changed_byte_is_noticed() {
    let hash = crc32fast::hash(b"the key").to_le_bytes();
    for changed in [b"the value".as_slice(), b"the key", &hash, b"SQLite format"] {
        let folder = tempfile::tempdir().unwrap();
        write(
            &EmbeddedStore::at(folder.path()),
            &[(b"the key", b"the value")],
        )
        .unwrap();
        let mut bytes = fs::read(folder.path().join(FILE)).unwrap();
        let offset = bytes
            .windows(changed.len())
            .position(|window| window == changed);
        bytes[offset.unwrap()] ^= 1;
        fs::write(folder.path().join(FILE), bytes).unwrap();
        let verified = run(1).verify(&EmbeddedStore::at(folder.path()));
        assert!(matches!(verified, Err(Error::Damaged)), "{changed:?}");
    }
}

#[test]
fn a_set_of_a_newer_format_is_neither_read_nor_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::at(folder.path());
    let newer = Connection::open(folder.path().join("m.newer.db")).unwrap();
    newer.pragma_update(None, "user_version", 3).unwrap();
    let set = Set {
        owner: "m".into(),
        token: "newer".into(),
    };
    assert!(matches!(store.get(&set, &[]), Err(Error::Format(3))));
    assert!(matches!(
        write(&store, &[(b"a", b"1")]),
        Err(Error::Format(3))
    ));
}

#[test]
fn the_sets_of_format_1_move_into_files_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let old = Connection::open(folder.path().join("online.db")).unwrap();
    old.execute_batch(
        "CREATE TABLE sets (id INTEGER PRIMARY KEY, owner, token, state);
         CREATE TABLE entries (set_id, key, value);
         INSERT INTO sets VALUES (1, 'm', 't', X'07'), (2, 'm', 'empty', X'08'), (3, '../m', 't', X'09');
         PRAGMA user_version = 1; BEGIN",
    )
    .unwrap();
    let expected =
        BTreeMap::from_iter((0..3000).map(|number| (key(number), vec![number as u8; 2000])));
    for (key, value) in &expected {
        old.execute("INSERT INTO entries VALUES (1, ?, ?)", params![key, value])
            .unwrap();
    }
    old.execute_batch("COMMIT").unwrap();
    drop(old);

    // An earlier migration was cut short, or the old file is a backup that has been put back.
    let online = folder.path().join("online");
    fs::create_dir(&online).unwrap();
    fs::write(online.join("m.t.new"), "half a file").unwrap();
    fs::write(online.join("m.empty.db"), "another state").unwrap();

    let store = EmbeddedStore::at(&online);
    assert_eq!(store.get(&run(1).set, &[]).unwrap().state, [7]);
    assert_eq!(contents(&store), expected);
    let empty = Set {
        owner: "m".into(),
        token: "empty".into(),
    };
    assert_eq!(store.get(&empty, &[]).unwrap().state, [8]);
    drop(store);
    assert_eq!(file_names(folder.path()), ["online", "online.lock"]);
    assert_eq!(file_names(&online), ["m.empty.db", FILE]);
}
