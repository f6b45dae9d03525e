//! Printing that survives a closed pipe, where `println!` would panic.

/// Prints a line on stdout.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = std::io::stdout().write_all((format!($($text)*) + "\n").as_bytes());
    }};
}

/// Prints a line on stderr.
macro_rules! complain {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = std::io::stderr().write_all((format!($($text)*) + "\n").as_bytes());
    }};
}

pub(crate) use {complain, say};
