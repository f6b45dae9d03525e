//! Traces as people save them.

use tartfleet_trace::{read, write};

const HEADER: &str = "queued_at,duration_s,labels,repository\n";
const CLEAN: &str = "queued_at,duration_s,labels,repository
2026-03-02T09:00:00Z,268.5,\"arm64,macos\",acme/app
2026-03-02T08:00:00Z,1234,macos,
";

#[test]
fn a_trace_is_written_as_it_was_read() {
    let mut written = Vec::new();
    write(&mut written, &read(CLEAN.as_bytes()).unwrap()).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), CLEAN);
}

#[test]
fn what_a_spreadsheet_saves_reads_the_same() {
    let semicolons = "Labels;Note, if any;QUEUED_AT;Duration_S;Repository;;
macOS, ARM64;x;2026-03-02 10:00:00+01:00;268,5;acme/app;;
;;;;;;

 macos ;; 2026-03-02 08:00:00 UTC ; 1234,00
";
    let utf16 = format!("\u{feff}{}", semicolons.replace(';', "\t"));
    for (why, bytes) in [
        ("BOM and CRLF", format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes()),
        ("old Mac line ends", CLEAN.replace('\n', "\r").into()),
        ("empty rows first", format!("\n,,,\n{CLEAN}").into()),
        ("an exponent", CLEAN.replace("1234", "1.234E+03").into()),
        ("semicolons", semicolons.into()),
        ("a hint", format!("sep=;\r\n{semicolons}").into()),
        ("tabs in UTF-16", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ] {
        assert_eq!(read(bytes.as_slice()), Ok(read(CLEAN.as_bytes()).unwrap()), "{why}");
    }
}

#[test]
fn what_is_ambiguous_or_past_a_limit_is_refused_with_its_line() {
    for (row, cure) in [
        ("2026-03-02 09:00:00,1,macos", "any time zone"),
        ("03/04/2026 09:00,1,macos", "the year first"),
        ("1899-12-30T00:00:00Z,1,macos", "from 2000"),
        ("2028-03-02T09:00:00Z,1,macos", "at most 400 days"),
        ("2026-03-02T09:00:00Z,\"1,234\",macos", "thousands or a fraction"),
        ("2026-03-02T09:00:00Z,-5,macos", "no sign"),
        ("2026-03-02T09:00:00Z,,macos", "duration_s"),
        ("2026-03-02T09:00:00Z,432001,macos", "5 days"),
        ("2026-03-02T09:00:00Z,1,", "runs-on"),
        ("2026-03-02T09:00:00Z,1,arm64,macos,acme/app", "more cells"),
        ("2026-03-02T09:00:00Z,1,macos,\"acme/app\n2026", "close its quotes"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let mistake =
                read(format!("{CLEAN}\n{row}\n").replace('\n', end).as_bytes()).unwrap_err();
            assert_eq!(mistake.line, Some(5), "{mistake}");
            assert!(mistake.message.contains(cure), "{mistake}");
        }
    }
    for (file, said) in [
        ("queued_at,duration_s,labels,Labels", "line 1: the column labels is there twice"),
        ("queued_at,labels", "line 1: there is no column duration_s"),
        ("queued_at;duration_s;labels\n2026-03-02T09:00:00Z;1.234;a", "line 2: duration_s"),
        ("\n", "it is empty"),
    ] {
        let mistake = read(file.as_bytes()).unwrap_err().to_string();
        assert!(mistake.starts_with(said), "{mistake}");
    }
}

#[test]
fn titles_above_the_header_are_skipped() {
    for end in ["\n", "\r\n", "\r"] {
        let file = format!("Jobs; by labels\nExported in March,,,\n\n{CLEAN}").replace('\n', end);
        assert_eq!(read(file.as_bytes()).unwrap(), read(CLEAN.as_bytes()).unwrap());
    }
}

#[test]
fn a_formula_stays_text() {
    let file = format!("{HEADER}2026-03-02T09:00:00Z,1,'=1+1,''@x\n");
    let jobs = read(file.as_bytes()).unwrap();
    assert_eq!((jobs[0].labels.first().unwrap().as_str(), &*jobs[0].repository), ("=1+1", "'@x"));
    let mut written = Vec::new();
    write(&mut written, &jobs).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), file);
}
