#!/bin/bash
# test.sh BUILD builds and tests a copy of bindings/java in a temporary folder. It then runs the example
# with only the two jars, and compares its scores with those of `pipeline predict`.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "$0: $1" >&2
    exit 1
}

# A short-lived process starts sooner with one compiler and the simplest collector.
quick=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)
mkdir native jars
cp -r "$root/bindings/java" module
cp "$build/pipeline" "$build/libpipeline.so.1" native
MAVEN_OPTS="${quick[*]} ${MAVEN_OPTS-}" mvn -q -B -f module package -Dpipeline.build="$work/native"
grep -h '^Tests run' native/java/surefire-reports/*.txt

[[ $("$build/pipeline" --version) == "pipeline $(sed -n 's/^version=//p' native/java/maven-archiver/pom.properties),"* ]] ||
    fail "pom.xml has another version than the program"
mv native/java/*.jar jars
rm -r native
javac "${quick[@]/#/-J}" -Xlint:all -Werror -cp 'jars/*' -d . module/example/Example.java "$root/tools/bench/JavaScoring.java"
"$build/pipeline" -c "$root/conf/ctr.conf" job.output=out job.device=cpu data.train=synth:2000 data.test= 2>log
java "${quick[@]}" -cp 'jars/*:.' Example out | tee printed
expected=$("$build/pipeline" predict out <<<'{"I1": 3, "C1": "05db9164", "I2": 40}')
awk -v expected="$expected" 'NR == 1 { error = $3 - expected } END { exit !(NR == 3 && error ^ 2 < 1e-14) }' printed ||
    fail "the example does not print $expected and two candidates"

if java "${quick[@]}" -cp 'jars/*:.' -Dpipeline.library=absent.so Example out 2>log; then
    fail "the example ran without its library"
fi
grep -q 'PipelineException: cannot load libpipeline: .*absent.so' log || fail "$(cat log)"
java "${quick[@]}" -cp 'jars/*:.' -Dpipeline.library="$build/libpipeline.so.1" Example out | cmp - printed
