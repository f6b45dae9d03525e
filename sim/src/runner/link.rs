//! The runner's one source of events: GitHub's messages, signals, and the end of its VM.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, sleep};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGINT, SIGTERM};

use super::protocol::{self, FromRunner, ToRunner};
use crate::guest::Boot;
use crate::signals;

pub enum Event {
    Message(ToRunner),
    Disconnected,
    Signal,
    Timeout,
}

pub struct Link {
    sender: Sender<Event>,
    events: Receiver<Event>,
    stream: Option<TcpStream>,
}

impl Link {
    pub fn new() -> anyhow::Result<Self> {
        let (sender, events) = mpsc::channel();
        let on_signal = sender.clone();
        signals::divert(&[SIGINT, SIGTERM], move |_| _ = on_signal.send(Event::Signal))?;
        if let Some(folder) = std::env::var_os(Boot::VARIABLE) {
            thread::spawn(move || die_with(&Boot(folder.into())));
        }
        Ok(Self { sender, events, stream: None })
    }

    pub fn connect(&mut self, server: SocketAddr) -> std::io::Result<()> {
        let stream = TcpStream::connect_timeout(&server, Duration::from_secs(5))?;
        stream.set_nodelay(true)?;
        let (lines, sender) = (BufReader::new(stream.try_clone()?).lines(), self.sender.clone());
        thread::spawn(move || {
            for message in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                let _ = sender.send(Event::Message(message));
            }
            sender.send(Event::Disconnected)
        });
        self.stream = Some(stream);
        Ok(())
    }

    /// A failure shows up as [`Event::Disconnected`].
    pub fn send(&self, message: &FromRunner) {
        if let (Some(mut stream), Ok(line)) = (self.stream.as_ref(), protocol::line(message)) {
            let _ = stream.write_all(&line);
        }
    }

    pub fn next(&self, timeout: Option<Duration>) -> Event {
        self.events.recv_timeout(timeout.unwrap_or(Duration::MAX)).unwrap_or(Event::Timeout)
    }
}

/// A VM's end kills its guest. This covers the case where whatever does that was itself killed.
fn die_with(boot: &Boot) {
    while boot.tart_run().is_some() {
        sleep(Duration::from_millis(500));
    }
    // Leave the killing time to work, so that no guest script sees its runner exit first.
    sleep(Duration::from_secs(2));
    std::process::exit(137);
}
