//! The values of calls: `--arg` and `--args`.

use serde_json::{Value, json};

use crate::harness::*;

cases! {
    c_arguments_are_right_with_each_compiler: &["host", "5.10", "arm64"],
    registers_need_no_debug_information: &["host", "6.1", "arm64"],
    an_assignment_is_not_taken_for_the_argument: HOST,
    cpp_strings_and_objects_are_read: HOST,
    cpp_is_read_on_arm64_too: &["arm64"],
    rust_strings_and_members_are_read: HOST,
    go_strings_and_members_are_read: &["host", "arm64"],
    bad_pointers_and_bytes_do_no_harm: EVERYWHERE,
    a_string_on_an_untouched_page_is_read: &["host", "6.1", "6.12", "arm64"],
    system_calls_have_paths_and_descriptors: &["host", "5.10", "arm64"],
    kernel_functions_have_members_from_btf: GUESTS,
    return_types_come_from_dwarf: HOST,
    nothing_is_recorded_unless_asked_for: HOST,
    values_stay_text_in_every_format: HOST,
    a_report_with_values_is_as_private_as_its_recording: HOST,
    a_wrong_expression_is_refused_with_its_remedy: HOST,
}

/// The complete calls in the order of their starts.
fn calls(machine: &Machine, flags: &str, command: &str) -> Vec<Value> {
    let report = machine.json(&format!(
        "{command} >plain; datool trace --format json --report report --slowest 1000 {flags} -- {command} >traced
         cmp plain traced; cat report"
    ));
    let mut calls = report["slowest"].as_array().unwrap().clone();
    calls.sort_by_key(|call| call["start_ns"].as_u64());
    calls
}

/// By function.
fn arguments(machine: &Machine, flags: &str, command: &str) -> Value {
    let pair = |call: &Value| (call["name"].as_str().unwrap().to_owned(), call["args"].clone());
    calls(machine, flags, command).iter().map(pair).collect()
}

fn c_arguments_are_right_with_each_compiler(machine: &Machine) {
    let flags = "--args -u plain,after_floats,returns_big,many,unused \
        --arg 'after_structs=pair.low,pair.high,mixed.count,big.words[4]' \
        --arg 'members=request->url,request->weight,request->codes[1],request->connection->fd' \
        --arg 'members=request->connection->peer,request->connection->is_secure,request->connection->level'";
    let expected = json!({
        "plain": {"small": -7, "large": 1_u64 << 40, "byte": 200, "flag": true, "text": "hello", "address": "0x1234"},
        "after_floats": {"ratio": null, "first": 11, "scale": null, "text": "hello", "last": -12},
        "after_structs": {
            "pair.low": -1, "pair.high": 2, "first": 3, "mixed.count": 4, "big.words[4]": 9, "text": "hello", "last": 10,
        },
        "returns_big": {"first": 21, "text": "hello"},
        "many": {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6, "g": 7, "h": 8, "i": -9, "j": "hello"},
        "members": {
            "request->url": "/index.html", "request->weight": 2.5, "request->codes[1]": -404,
            "request->connection->fd": 17, "request->connection->peer": "12345678",
            "request->connection->is_secure": 1, "request->connection->level": -3,
        },
    });
    for build in ["gcc-O0", "gcc-O2", "clang-O0", "clang-O2"] {
        let mut found = arguments(machine, flags, &format!("arguments-{build}"));
        let address = found["members"].as_object_mut().unwrap().remove("request").unwrap();
        assert!(address.as_str().unwrap().starts_with("0x"), "{address}");
        let unused = found.as_object_mut().unwrap().remove("unused").unwrap();
        assert!(
            unused["third"] == 1 && (unused["second"] == 32 || unused["second"].is_null()),
            "{build}: {unused}"
        );
        let mut expected = expected.clone();
        // DWARF has no place for these at the entry, and only x86-64's instructions are followed to one.
        if (machine.name, build) == ("arm64", "clang-O2") {
            expected["plain"]["flag"] = Value::Null;
            expected["after_structs"]["pair.low"] = Value::Null;
            expected["after_structs"]["mixed.count"] = Value::Null;
        }
        assert_eq!(found, expected, "{build}");
    }
}

fn an_assignment_is_not_taken_for_the_argument(machine: &Machine) {
    let passed = json!({"text": "/path", "count": 2, "first": 1, "second": 2});
    for build in ["gcc -O0", "gcc -O2", "clang-14 -O0", "clang-14 -O2", "clang-22 -O2"] {
        let report = machine.json(&format!(
            "{build} -g $SOURCES/assigned.c -o app
             datool trace --args -u advanced,overwritten,reset,swapped,as_on_windows --slowest 9 --format json -- ./app"
        ));
        let calls = report["slowest"].as_array().unwrap();
        assert_eq!(calls.len(), 5);
        for call in calls {
            for (name, value) in call["args"].as_object().unwrap() {
                let is_marked = value.is_null() && build.ends_with("-O2");
                assert!(*value == passed[name] || is_marked, "{build}: {call}");
            }
        }
    }
}

fn a_report_with_values_is_as_private_as_its_recording(machine: &Machine) {
    for (flags, mode) in [("--args", "600\n"), ("", "644\n")] {
        let modes = machine.stdout(&format!(
            "umask 022; datool trace -u plain {flags} --report live.txt -- arguments-gcc-O2 >/dev/null
             for name in later.html later.json later.pftrace; do datool report -o $name; done
             datool report --format parquet -o tables; stat -c %a live.* later.* tables/* | sort -u"
        ));
        assert_eq!(modes, mode);
    }
}

fn registers_need_no_debug_information(machine: &Machine) {
    let flags = "--arg plain=arg0:int,arg1,arg4:str,arg5:pointer --arg many=arg8:int,arg9:str";
    let expected = json!({
        "plain": {"arg0:int": -7, "arg1": 1_u64 << 40, "arg4:str": "hello", "arg5:pointer": "0x1234"},
        "many": {"arg8:int": -9, "arg9:str": "hello"},
    });
    assert_eq!(arguments(machine, flags, "arguments"), expected);
}

fn assert_cpp(machine: &Machine, build: &str) {
    let flags = "--arg 'shop::Cart::add=this->name,this->items,item,count' --arg shop::pay=owner.id,card,note,cents,last --arg shop::guard=id";
    let expected = json!({
        "shop::Cart::add": {
            "this->name": "weekly", "this->items": 3, "item": "a name that is too long to be inside its string", "count": 2,
        },
        "shop::guard": {"id": 5},
        "shop::pay": {"owner.id": 77, "card": "visa", "note": "a gift", "cents": 995, "last": -1},
    });
    assert_eq!(arguments(machine, flags, &format!("arguments-{build}")), expected, "{build}");
}

fn cpp_strings_and_objects_are_read(machine: &Machine) {
    for build in ["g++-O0", "g++-O2", "clang++-O0", "clang++-O2"] {
        assert_cpp(machine, build);
    }
}

fn cpp_is_read_on_arm64_too(machine: &Machine) {
    assert_cpp(machine, "g++-O2");
}

fn rust_strings_and_members_are_read(machine: &Machine) {
    let flags = "--arg arguments::route=path,depth,request.id,request.url,is_last --arg arguments::render=owned,number";
    let expected = json!({
        "arguments::route": {"path": "/a/b", "depth": -2, "request.id": 9, "request.url": "/index", "is_last": true},
        "arguments::render": {"owned": "page", "number": u64::MAX},
    });
    for level in [0, 2] {
        assert_eq!(
            arguments(machine, flags, &format!("arguments-rust-O{level}")),
            expected,
            "{level}"
        );
    }
}

fn go_strings_and_members_are_read(machine: &Machine) {
    let found = arguments(
        machine,
        "--arg main.route=path,at.Y,request.ID,request.URL,last",
        "arguments-go",
    );
    let expected =
        json!({"path": "/a/a", "at.Y": -6, "request.ID": 9, "request.URL": "/a/a/a/a", "last": 7});
    assert_eq!(found["main.route"], expected);
}

fn bad_pointers_and_bytes_do_no_harm(machine: &Machine) {
    let flags = "--arg hostile=text --arg 'members=request->connection->fd'";
    let value_and_mark = |call: &Value| {
        let (name, value) = call["args"].as_object().unwrap().iter().next().unwrap();
        json!([value, call["arg_marks"][name]])
    };
    let found = Value::from_iter(
        calls(machine, flags, "arguments-gcc-O2 hostile").iter().map(value_and_mark),
    );
    let expected = json!([
        [null, "null"],
        [null, "unreadable"],
        ["a\u{fffd}\x1b[31m\"<b>\n", null],
        ["x".repeat(512) + "…", "cut"],
        [null, "unreadable"],
        ["xxxxx", null],
        ["x".repeat(512), null],
        [null, "unreadable"],
    ]);
    assert_eq!(found, expected);
}

fn a_string_on_an_untouched_page_is_read(machine: &Machine) {
    let found = arguments(machine, "--arg hostile=text", "arguments-gcc-O2 untouched");
    assert_eq!(found, json!({"hostile": {"text": "untouched"}}));
}

fn system_calls_have_paths_and_descriptors(machine: &Machine) {
    let calls = calls(machine, "--syscalls --args --arg write=arg2", "arguments-gcc-O2 untouched");
    let opened = calls.iter().position(|call| call["args"] == json!({"path": "text"})).unwrap();
    let (open, write) = (&calls[opened], &calls[opened + 1]);
    assert_eq!([&open["name"], &write["name"]], ["openat", "write"]);
    assert_eq!(write["args"], json!({"fd": open["result"], "arg2": 10}));
}

fn kernel_functions_have_members_from_btf(machine: &Machine) {
    for method in ["auto", "kprobe"] {
        let flags = format!(
            "--kernel-probes {method} -k vfs_write --arg 'vfs_write=count,buf,file->f_path.dentry->d_name.name:str'"
        );
        let found = &calls(machine, &flags, "arguments-gcc-O2 untouched")[0]["args"];
        assert_eq!(
            [&found["count"], &found["file->f_path.dentry->d_name.name:str"]],
            [&json!(10), &json!("text")],
            "{method}"
        );
    }
}

fn return_types_come_from_dwarf(machine: &Machine) {
    let report = machine.trace("-u plain,members,many", "arguments-gcc-O2");
    let rules = ["plain", "members", "many"].map(|name| &report.function(name).return_rule);
    assert_eq!(rules, ["int", "pointer", "void"]);
    assert_eq!(report.function("plain").failed.calls, 1);
}

fn nothing_is_recorded_unless_asked_for(machine: &Machine) {
    let calls = calls(machine, "--syscalls -u plain --arg libc:plain=arg0", "arguments-gcc-O2");
    assert!(calls.len() > 10 && calls.iter().all(|call| call["args"] == json!({})), "{calls:?}");
}

fn values_stay_text_in_every_format(machine: &Machine) {
    let output = machine.stdout(
        "datool trace --arg hostile=text -- arguments-gcc-O2 hostile; datool report --slowest 9; datool report --by text
         datool report -o page.html; datool report -o trace.pftrace; grep -c '\"<b>' page.html || true
         grep -ac '(cut)' page.html trace.pftrace",
    );
    assert!(
        output.contains(r#"text = "a�\u{1b}[31m\"<b>\n""#) && !output.contains('\x1b'),
        "{output}"
    );
    assert!(output.ends_with("0\npage.html:1\ntrace.pftrace:1\n"), "{output}");
}

fn a_wrong_expression_is_refused_with_its_remedy(machine: &Machine) {
    for (flags, program, cause) in [
        ("--arg 'members=request->uri'", "arguments-gcc-O2", "did you mean `url`"),
        ("--arg plain=smal", "arguments-gcc-O2", "did you mean `small`"),
        ("--arg after_structs=pair", "arguments-gcc-O2", "name one of its members: low, high"),
        ("--arg check=round", "threads", "no debug information names its parameters"),
    ] {
        machine.refuses(&format!("datool trace {flags} -- {program}"), 1, cause);
    }
    let report = machine.trace("--arg returns_big=arg1", "arguments-gcc-O2");
    report.assert_warns("is not the parameter `text`");
}
