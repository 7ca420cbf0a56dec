"""Runs clang-tidy on each source file as a cached action. See --config=tidy in .ci/run."""

load("@deps//:prefix.bzl", "PREFIX")

def _check(ctx, source, context):
    stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
    arguments = ctx.actions.args()
    arguments.add_all([stamp, ctx.var["clang_tidy"], "--quiet", source, "--config-file", ctx.file._config, "--"])
    arguments.add_all([
        "-std=c++20",
        "--target=x86_64-conda-linux-gnu",
        "--gcc-toolchain=" + PREFIX,
        "--sysroot=" + PREFIX + "/x86_64-conda-linux-gnu/sysroot",
        "-idirafter" + PREFIX + "/include",
    ])
    arguments.add_all(context.defines, format_each = "-D%s")
    arguments.add_all(context.quote_includes, before_each = "-iquote")
    arguments.add_all(context.system_includes, before_each = "-isystem")
    ctx.actions.run_shell(
        command = 'stamp=$1; shift; "$@" >"$stamp" 2>&1 || { cat "$stamp"; exit 1; }',
        arguments = [arguments],
        inputs = depset([source, ctx.file._config], transitive = [context.headers]),
        outputs = [stamp],
        mnemonic = "ClangTidy",
        progress_message = "clang-tidy " + source.short_path,
    )
    return stamp

def _is_ours(file):
    return file.extension == "cc" and (file.is_source or file.basename.endswith(".unit.cc"))

def _impl(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.files, "srcs"):
        return []

    # Such a target compiles files that are checked elsewhere, or that are not C++ to clang.
    if "no-tidy" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    private = [it[CcInfo].compilation_context for it in getattr(ctx.rule.attr, "implementation_deps", [])]
    if private:
        context = cc_common.merge_compilation_contexts(compilation_contexts = [context] + private)
    sources = [file for file in ctx.rule.files.srcs if _is_ours(file)]
    return [OutputGroupInfo(clang_tidy = [_check(ctx, source, context) for source in sources])]

clang_tidy = aspect(
    _impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
