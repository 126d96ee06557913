//! Config files as people really save them give the same session as a clean one.

use super::*;

/// What `trace --dry-run` makes of a config. The program is the shell, under a hard name.
fn session(config: &[u8]) -> Run {
    static PROGRAM: std::sync::OnceLock<Vec<u8>> = std::sync::OnceLock::new();
    let program = PROGRAM.get_or_init(|| fs::read("/bin/sh").unwrap());
    datool("trace --dry-run -c conf", &[("conf", config), ("app-v2", program)])
}

fn saved_in_many_ways(clean: &str) -> Vec<Vec<u8>> {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}").encode_utf16().flat_map(to_bytes).collect()
    };
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.trim_end().into(),
        clean.replace(',', " , ").replace('\n', " \t\n\n  "),
        clean.replace('\n', " # a comment, with = signs\n"),
    ];
    let latin_comment = [b"# caf\xe9\n", clean.as_bytes()].concat();
    texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin_comment])
        .collect()
}

#[test]
fn every_way_of_saving_gives_the_same_session() {
    let legacy = "k,vfs_read,vfs_write\ns,sched_switch\nu,./,app-v2,read,write\n";
    let toml = "kernel = ['vfs_read', 'vfs_write']\nuser = './app-v2:read,write'\n";
    let clean = session(legacy.as_bytes());
    assert!(
        clean.stdout.contains(" vfs_write ") && clean.stdout.contains("exits  write "),
        "{}",
        clean.stderr
    );
    let retyped = [
        legacy.replace("k,", "K,").replace("u,", "U,"),
        legacy.replace('\n', ",\n"),
        legacy.replace("./", "."),
        toml.into(),
    ];
    let all = saved_in_many_ways(legacy)
        .into_iter()
        .chain(saved_in_many_ways(toml))
        .chain(retyped.map(String::into_bytes));
    for config in all {
        let run = session(&config);
        assert_eq!(
            (&run.stdout, &run.stderr),
            (&clean.stdout, &clean.stderr),
            "{}",
            String::from_utf8_lossy(&config)
        );
    }
}

#[test]
fn mistakes_get_their_line_and_the_nearest_valid_form() {
    for (config, message) in [
        (
            "s,sched_switch\nk vfs_read\n",
            "conf:2: cannot understand `k vfs_read`\nhelp: write `k,FUNCTION",
        ),
        (
            "\nu,/bin/sh,read\n",
            "conf:2: cannot understand `u,/bin/sh,read`\nhelp: write `u,DIRECTORY/,BINARY",
        ),
        ("s,sched_swich\n", "help: write `s,sched_switch`"),
        (
            "all = true\n\nsyscall = true\n",
            "conf:3: unknown key `syscall`\nhelp: did you mean `syscalls`?",
        ),
        ("all = 'yes'\n", "conf:1: `all` has the wrong type\nhelp: give it true or false"),
        ("all = true\nduration = 'soon'\n", "conf:2: invalid value 'soon'"),
        ("user = [\n", "conf:1: "),
        ("# nothing\n", "conf:1: the file has no settings"),
        (&format!("k,a\nk,{}\n", "b".repeat(70_000)), "conf:2: the line is longer than 64 KiB"),
        (&"k,a\n".repeat(300_000), "larger than a config may be"),
    ] {
        session(config.as_bytes()).assert_fails(2, message);
    }
    datool("trace --dry-run -c /dev/zero", &[("unused", b"")])
        .assert_fails(2, "larger than a config may be");
}
