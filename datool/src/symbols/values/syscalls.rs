//! The arguments of system calls. Those that are paths and descriptors have names.

use super::{
    Failure,
    follow::{Object, Untyped},
    function::Subject,
    place::{At, Chain, ValuePlace},
    reads::Source,
    registers::SYSCALL_ARGUMENTS,
};
use crate::session::{Cast, Expression, Root};

/// The names of the first arguments, and the system calls that have them. `_` is neither kind.
const NAMES: [(&str, &str); 14] = [
    (
        "fd",
        "read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 close fsync fdatasync \
         sync_file_range syncfs fstat fstatfs lseek ftruncate fallocate fadvise64 readahead flock fcntl ioctl \
         getdents getdents64 fchdir fchmod fchown fgetxattr fsetxattr flistxattr dup dup2 dup3 accept accept4 \
         bind connect listen shutdown sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg getsockopt setsockopt \
         getsockname getpeername epoll_wait epoll_pwait epoll_pwait2 io_uring_enter timerfd_settime",
    ),
    (
        "path",
        "open creat stat lstat statfs access readlink unlink mkdir rmdir chdir chroot chmod chown lchown \
         truncate execve mknod utime utimes getxattr lgetxattr setxattr lsetxattr listxattr umount2",
    ),
    (
        "dirfd path",
        "openat openat2 newfstatat fstatat statx faccessat faccessat2 readlinkat unlinkat mkdirat mknodat \
         fchmodat fchownat utimensat execveat",
    ),
    ("path new_path", "rename link"),
    ("target path", "symlink"),
    ("source path", "mount"),
    ("target dirfd path", "symlinkat"),
    ("dirfd path new_dirfd new_path", "renameat renameat2 linkat"),
    ("out_fd in_fd", "sendfile"),
    ("in_fd _ out_fd", "splice copy_file_range"),
    ("in_fd out_fd", "tee"),
    ("epoll_fd _ fd", "epoll_ctl"),
    ("fd path", "inotify_add_watch"),
    ("_ _ _ _ fd", "mmap"),
];

pub(in crate::symbols) struct Syscall {
    names: Vec<&'static str>,
}

impl Syscall {
    pub(in crate::symbols) fn named(name: &str) -> Self {
        let row = NAMES.iter().find(|(_, calls)| calls.split(' ').any(|call| call == name));
        Self { names: row.into_iter().flat_map(|(names, _)| names.split(' ')).collect() }
    }
}

impl Subject for Syscall {
    fn find(&self, expression: &Expression) -> Result<Source, Failure> {
        let number = match &expression.root {
            Root::Numbered(number) => Some(*number).filter(|it| *it < SYSCALL_ARGUMENTS.len()),
            Root::Parameter(name) => self.names.iter().position(|it| it == name),
        };
        let number = number.ok_or_else(|| {
            let names =
                self.names.iter().filter(|name| **name != "_").map(|name| format!(", or {name}"));
            Failure::wrong(
                "the system call has no such argument",
                format!("take one from arg0 to arg5{}", String::from_iter(names)),
            )
        })?;
        let usual = match self.names.get(number).filter(|_| expression.path.is_empty()) {
            None | Some(&"_") => None,
            Some(name) => Some(if name.ends_with("fd") { Cast::Int } else { Cast::Text }),
        };
        let place = ValuePlace::whole(At::Number(Chain::of(SYSCALL_ARGUMENTS[number])));
        let expression = Expression { cast: expression.cast.or(usual), ..expression.clone() };
        Object::<Untyped>::integer(place, 8, true).follow(&expression)
    }

    fn usual(&self) -> Option<Vec<Expression>> {
        let shown = self.names.iter().filter(|name| **name != "_" && !name.ends_with("dirfd"));
        Some(shown.map(|name| Expression::of_parameter(name)).collect())
    }
}
