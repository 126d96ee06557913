<?php
// A script for PHP-FPM. Logging in is slow, since it hashes a password.
declare(strict_types=1);

if ($_SERVER['REQUEST_URI'] === '/login') {
    echo password_hash('password', PASSWORD_BCRYPT, ['cost' => 9]);
} else {
    echo 'ok';
}
