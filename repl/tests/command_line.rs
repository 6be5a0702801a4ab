//! The `tarn` program, run as a user runs it.
#![cfg(test)]

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

#[cfg(unix)]
mod terminal;

/// The exit code, standard output and standard error of one run of the program.
struct RunOutput {
    code: Option<i32>,
    out: String,
    err: String,
}

/// Prepares to run the program in `folder`, in a time zone other than UTC.
fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
    command
        .current_dir(folder)
        .env_remove("TARN_WAREHOUSE")
        .env("TZ", "Asia/Kolkata");
    command
}

/// Runs the program to its end, with `input` on its standard input.
fn tarn(folder: &Path, arguments: &[&str], input: &[u8]) -> RunOutput {
    let mut child = command(folder)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    RunOutput {
        code: output.status.code(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn the_four_formats() {
    let folder = tempfile::tempdir().unwrap();
    let query = concat!(
        r#"SELECT * FROM VALUES (1, 'a,"b"|<', TIMESTAMP '2024-01-02 03:04:05.5', "#,
        "CAST('-inf' AS DOUBLE)), (NULL, chr(27), NULL, 0.5) AS v(N, s, t, f)",
    );
    let printed = |format| tarn(folder.path(), &["--format", format, "-c", query], b"").out;
    assert_eq!(
        printed("csv"),
        "N,s,t,f\n1,\"a,\"\"b\"\"|<\",2024-01-02 03:04:05.500,-inf\n,\u{1b},,0.5\n"
    );
    let objects = concat!(
        r#"[{"N":1,"s":"a,\"b\"|<","t":"2024-01-02T03:04:05.500Z","f":"-Infinity"},"#,
        r#"{"N":null,"s":"\u001b","t":null,"f":0.5}]"#,
    );
    assert_eq!(printed("json"), format!("{objects}\n"));
    let markdown = [
        "| N | s | t | f |",
        "| ---: | --- | --- | ---: |",
        r#"| 1 | a,"b"\|\< | 2024-01-02 03:04:05.500 | -inf |"#,
        r"| NULL | \\u{1b} | NULL | 0.5 |",
    ];
    assert_eq!(
        printed("markdown").trim_end().lines().collect::<Vec<_>>(),
        markdown
    );
    assert!(
        printed("table").contains(r"│ NULL │ \u{1b}  │ NULL                    │  0.5 │"),
        "{}",
        printed("table")
    );
    assert!(!folder.path().join("tarn-warehouse").exists());
}

#[test]
fn inputs_run_in_order_and_only_results_go_to_stdout() {
    let folder = tempfile::tempdir().unwrap();
    let utf16: Vec<u8> = "\u{feff}INSERT INTO t\r\nVALUES ('é;');\r\n-- done"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    std::fs::write(folder.path().join("fill.sql"), utf16).unwrap();
    let ran = tarn(
        folder.path(),
        &[
            "--format",
            "json",
            "-c",
            "CREATE TABLE t (s STRING); SELECT * FROM t",
            "-f",
            "fill.sql",
            "-c",
            "SELECT * FROM t",
        ],
        b"",
    );
    assert_eq!((ran.code, &*ran.out), (Some(0), "[]\n[{\"s\":\"é;\"}]\n"));
    assert_eq!(
        ran.err,
        "created table main.default.t\ninserted 1 row into main.default.t\n"
    );
    assert_eq!(
        tarn(
            folder.path(),
            &["--format", "csv"],
            b"SELECT count(*) AS n FROM t"
        )
        .out,
        "n\n1\n"
    );
    assert_eq!(
        tarn(folder.path(), &["--temp"], b"SELECT * FROM t").code,
        Some(1)
    );
}

#[test]
fn a_script_stops_at_its_first_error_and_names_the_place() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("s.sql"),
        "SELECT 1 AS a;\n\n-- why; not\nSELECT\n  2; SELECT nope;\nSELECT 3;",
    )
    .unwrap();
    let ran = tarn(folder.path(), &["--format", "json", "-f", "s.sql"], b"");
    assert_eq!((ran.code, ran.out.lines().count()), (Some(1), 2));
    assert_eq!(
        ran.err,
        "error: there is no column `nope`\n  --> s.sql:5:13\n   | SELECT nope\n   |        ^\n"
    );

    let unclosed = tarn(folder.path(), &[], b"SELECT 1;\nSELECT 'open;\n");
    assert!(
        unclosed.code == Some(1) && unclosed.err.contains("<stdin>:2:8"),
        "{}",
        unclosed.err
    );
    assert!(
        tarn(folder.path(), &[], b"SELECT 1;\nSELECT '\xe9'")
            .err
            .contains("line 2: the text is not in the UTF-8 encoding")
    );
    assert!(
        tarn(folder.path(), &[], b"-- old line ends\rSELECT 1;\r")
            .err
            .contains("past a carriage return")
    );
    assert_eq!(
        tarn(folder.path(), &["-f", "missing.sql"], b"").code,
        Some(1)
    );
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        &["--format", "xml"][..],
        &["--threads", "0"],
        &["--memory-limit", "lots"],
        &["--temp", "--warehouse", "w"],
        &["stray"],
    ] {
        assert_eq!(
            tarn(folder.path(), arguments, b"").code,
            Some(2),
            "{arguments:?}"
        );
    }
}

#[test]
fn a_closed_pipe_ends_the_query_quietly() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = command(folder.path())
        .args([
            "--format",
            "csv",
            "-c",
            "SELECT * FROM range(1000000000000)",
        ])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn golden_files_are_checked_and_updated() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("own.slt");
    std::fs::write(&file, "query I\nSELECT 1 + 1\n----\n3\n").unwrap();
    assert_eq!(tarn(folder.path(), &["test", "own.slt"], b"").code, Some(1));
    assert_eq!(
        tarn(folder.path(), &["test", "--update", "."], b"").code,
        Some(0)
    );
    assert_eq!(
        std::fs::read_to_string(&file).unwrap(),
        "query I\nSELECT 1 + 1\n----\n2\n"
    );
    assert_eq!(
        tarn(folder.path(), &["test", "own.slt"], b"").err,
        "1 passed, 0 failed\n"
    );
}

/// `UPDATE_GOLDEN=1` rewrites `tour.out`.
#[test]
fn the_tour_prints_what_it_should_from_a_file_and_from_a_pipe() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let golden = root.join("repl/tests/tour.out");

    let from_file = tarn(root, &["--temp", "-f", "examples/tour.sql"], b"");
    assert_eq!(from_file.code, Some(0), "{}", from_file.err);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&golden, &from_file.out).unwrap();
    }
    assert_eq!(from_file.out, std::fs::read_to_string(golden).unwrap());

    let script = std::fs::read(root.join("examples/tour.sql")).unwrap();
    let from_pipe = tarn(root, &["--temp"], &script);
    assert_eq!(from_pipe.code, Some(0), "{}", from_pipe.err);
    assert_eq!(from_pipe.out, from_file.out);
}

#[test]
fn a_script_logs_only_when_asked_to() {
    let folder = tempfile::tempdir().unwrap();
    let run = |options: &[&str]| {
        let arguments = [&["--temp", "-c", "SELECT 'confidential' AS x"], options].concat();
        tarn(folder.path(), &arguments, b"").err
    };
    assert_eq!(run(&[]), "");

    let log = run(&["--log-level", "debug", "--log-format", "json"]);
    assert!(log.contains(r#""message":"statement ended""#), "{log}");
    assert!(log.contains(r#""sql":"SELECT ? AS x""#), "{log}");
    assert!(!log.contains("confidential"), "{log}");
}
