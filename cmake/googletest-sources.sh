#!/bin/sh
# Prints the CMake option that points at GoogleTest's sources, unpacked into $1 from the distribution's package.
# That needs no root and changes nothing outside $1. Without apt it prints nothing, and CMake finds or downloads them.
set -eu
sources=$1/usr/src/googletest
if [ ! -d "$sources" ] && command -v apt-get > /dev/null; then
  mkdir -p "$1/lists/partial"
  cd "$1"
  apt="apt-get -qq -o Dir::State::Lists=$1/lists -o Dir::Cache=$1 -o APT::Sandbox::User=$(id -un)"
  { $apt update || true; $apt download googletest && dpkg --extract googletest_*.deb . || true; } >&2
  rm -rf lists ./*.bin
fi
if [ -d "$sources" ]; then echo "-DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=$sources"; fi
