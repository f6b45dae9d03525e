//! A `tart` command that is under way, read line by line in bounded memory.

use std::{io, process::Stdio};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    io::{AsyncRead, BufReader, copy_buf},
    process::{Child, Command},
};
use tokio_util::{
    bytes::BytesMut,
    codec::{Decoder, FramedRead},
};

use super::Error;

/// A guest's output passes through here, and a guest may say anything.
pub const MAX_LINE_BYTES: usize = 4096;

pub enum Output {
    Line(String),
    /// A line of standard error, which is kept for [`Process::finish`].
    Complaint(String),
}

pub struct Process {
    verb: &'static str,
    child: Child,
    output: BoxStream<'static, Output>,
    /// The start of its standard error.
    stderr: String,
}

impl Process {
    pub(super) fn spawn(verb: &'static str, mut command: Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let stdout = lines(child.stdout.take(), false).map(Output::Line);
        let stderr = lines(child.stderr.take(), true).map(Output::Complaint);
        Ok(Self {
            verb,
            child,
            output: stream::select(stdout, stderr).boxed(),
            stderr: String::new(),
        })
    }

    /// `None` once it has been seen to end.
    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    /// Adds all of `data` to its input.
    pub async fn send(&mut self, data: impl AsyncRead + Unpin) -> io::Result<()> {
        let input = self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        copy_buf(&mut BufReader::with_capacity(1 << 16, data), input).await.map(drop)
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// The next line of either stream, or `None` at their end. Safe to cancel.
    pub async fn next(&mut self) -> Option<Output> {
        let output = self.output.next().await?;
        if let Output::Complaint(line) = &output
            && !line.is_empty()
            && self.stderr.len() < MAX_LINE_BYTES
        {
            self.stderr.extend([line, "\n"]);
        }
        Some(output)
    }

    /// How it ended, once its output has. Safe to cancel.
    pub async fn finish(&mut self) -> Result<(), Error> {
        match self.child.wait().await {
            Ok(status) => Error::check(self.verb, status, &self.stderr),
            Err(error) => Err(Error::Failed { verb: self.verb, complaint: error.to_string() }),
        }
    }
}

fn lines(
    pipe: Option<impl AsyncRead + Send + 'static>,
    keep_unfinished: bool,
) -> BoxStream<'static, String> {
    let lines = pipe.map(|pipe| FramedRead::new(pipe, Lines { line: Vec::new(), keep_unfinished }));
    stream::iter(lines).flatten().filter_map(async |line| line.ok()).boxed()
}

/// Splits output into lines. Unlike `LinesCodec`, it keeps the start of an overlong line, and
/// accepts bytes that are not UTF-8. The rest of such a line comes as empty lines, so that a limit
/// on lines also slows a line that never ends.
struct Lines {
    line: Vec<u8>,
    /// Whether a last line needs no newline. In a log, it is one that a lost connection cut short.
    keep_unfinished: bool,
}

impl Lines {
    fn take(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.line)).trim_end().into()
    }
}

impl Decoder for Lines {
    type Item = String;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<String>> {
        let newline = input.iter().position(|&byte| byte == b'\n');
        let piece = input.split_to(newline.map_or(input.len(), |index| index + 1));
        let is_excess = self.line.len() == MAX_LINE_BYTES && !piece.is_empty();
        self.line.extend(piece.iter().take(MAX_LINE_BYTES - self.line.len()));
        Ok(newline.map(|_| self.take()).or_else(|| is_excess.then(String::new)))
    }

    fn decode_eof(&mut self, input: &mut BytesMut) -> io::Result<Option<String>> {
        let line = self.decode(input)?;
        Ok(line.or_else(|| (self.keep_unfinished && !self.line.is_empty()).then(|| self.take())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_are_cut_to_length_and_need_be_neither_text_nor_finished() {
        let long = "x".repeat(100_000);
        let input = [long.as_bytes(), b"hidden\n\xff\r\n\nlast"].concat();
        let read: Vec<_> = lines(Some(io::Cursor::new(input)), true).collect().await;
        let (excess, read) = read.split_at(read.len() - 4);
        assert!(!excess.is_empty() && excess.concat().is_empty());
        assert_eq!(read, [&"x".repeat(MAX_LINE_BYTES), "\u{fffd}", "", "last"]);
    }
}
