//! What the catalog promises to sessions that share a file.
#![cfg(test)]

use tarn_catalog::{Catalog, Dependency, Draft, Error, Kind, Object, ROOT};

fn create(catalog: &Catalog, name: &str, dependencies: Vec<Dependency>) -> Result<Object, Error> {
    catalog.write(|objects| {
        objects.create(&Draft {
            dependencies,
            ..Draft::new(ROOT, Kind::Catalog, name)
        })
    })
}

fn names(catalog: &Catalog) -> Vec<String> {
    catalog
        .read(|objects| objects.list(ROOT, Kind::Catalog))
        .unwrap()
        .iter()
        .map(|object| object.name().into())
        .collect()
}

#[test]
fn the_file_appears_at_the_first_write_and_earlier_readers_see_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("warehouse/catalog.db");
    let reader = Catalog::at(&path);
    assert_eq!(names(&reader), ["main"]);
    assert!(!folder.path().join("warehouse").exists());
    create(&Catalog::at(&path), "a", vec![]).unwrap();
    assert_eq!(names(&reader), ["a", "main"]);
}

#[test]
fn of_rival_creators_exactly_one_wins() {
    let folder = tempfile::tempdir().unwrap();
    let rival = || create(&Catalog::at(folder.path().join("catalog.db")), "a", vec![]);
    let results: Vec<_> = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(rival))
            .map(|rival| rival.join().unwrap())
            .into()
    });
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    assert_eq!(
        results
            .iter()
            .filter(|result| matches!(result, Err(Error::Exists(_))))
            .count(),
        7
    );
}

#[test]
fn a_stale_or_contested_link_is_a_conflict_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::at(folder.path().join("catalog.db"));
    let base = create(&catalog, "base", vec![]).unwrap();
    let exclusive = Dependency {
        exclusive: true,
        ..Dependency::from(&base)
    };
    create(&catalog, "first", vec![exclusive]).unwrap();
    assert!(matches!(
        create(&catalog, "second", vec![exclusive]),
        Err(Error::Conflict)
    ));

    catalog
        .write(|objects| objects.redefine(&base, "new"))
        .unwrap();
    assert!(matches!(
        create(&catalog, "stale", vec![Dependency::from(&base)]),
        Err(Error::Conflict)
    ));
    assert!(matches!(
        catalog.write(|objects| objects.redefine(&base, "newer")),
        Err(Error::Conflict)
    ));
    assert_eq!(names(&catalog), ["base", "first", "main"]);

    catalog.write(|objects| objects.remove(&base)).unwrap();
    assert_eq!(names(&catalog), ["main"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("catalog.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(
        create(&Catalog::at(&path), "a", vec![]),
        Err(Error::Format(99))
    ));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}
