// Layers configs and applies their process scopes in Nextflow's order: nextflow_config.groovy PROCESSES.json CONFIG...
// Each process has a name, and may have the name that it was declared with, and labels. For each it prints the settings
// by attempt, and what becomes of a task that fails each time with one exit status.
import groovy.json.JsonOutput
import groovy.json.JsonSlurper

[MB: 1L << 20, GB: 1L << 30, h: 3600L].each { unit, size -> Integer.metaClass."get${unit.capitalize()}" = { -> delegate * size } }
Integer.metaClass.getMin = { -> delegate * 60L }

// Groovy reads `withName: 'X' { ... }` as a label, and a call of a method named X. So withLabel is marked beforehand.
class Scope {
    Map defaults = [:]
    Map<String, Map> selectors = [:]

    void setProperty(String name, Object value) { this.@defaults[name] = value }

    def invokeMethod(String pattern, Object arguments) {
        Closure body = arguments[0]
        body.delegate = this.@selectors.computeIfAbsent(pattern) { [:].withDefault { [:] } }
        body.resolveStrategy = Closure.DELEGATE_ONLY
        body()
    }
}

def scope = new Scope()
def process = { Closure body -> body.delegate = scope; body.resolveStrategy = Closure.DELEGATE_ONLY; body() }
args.drop(1).each { file ->
    def text = new File(file).getText('UTF-8').replaceAll(/(?m)^\s*withLabel: *(\w+)/, "'label \$1'")
    new GroovyShell(new Binding(process: process)).evaluate(text)
}

def value = { setting, Map task ->
    if (!(setting instanceof Closure)) return setting
    def own = setting.rehydrate([task: task], null, null)
    own.resolveStrategy = Closure.DELEGATE_ONLY
    own()
}
def matches = { String name, String pattern -> pattern.startsWith('!') ? !(name ==~ pattern.substring(1)) : name ==~ pattern }

// A retry past maxRetries ends the run.
def fate = { Map settings, String name, int status ->
    for (int attempt = 1; ; attempt++) {
        def action = value(settings.errorStrategy, [process: name, attempt: attempt, exitStatus: status]) ?: 'terminate'
        if (action != 'retry') return [action, attempt]
        if (attempt > (settings.maxRetries ?: 1)) return ['terminate', attempt]
    }
}

println JsonOutput.toJson(new JsonSlurper().parse(new File(args[0]), 'UTF-8').collect { one ->
    def alias = one.name.tokenize(':').last()
    def settings = [:] + scope.@defaults
    (one.labels ?: []).each { settings += scope.@selectors["label $it".toString()] ?: [:] }
    [one.declared ?: alias, alias, one.name].unique().each { name ->
        scope.@selectors.each { pattern, own -> if (matches(name, pattern)) settings += own }
    }
    def byAttempt = settings.findAll { key, _ -> key != 'errorStrategy' }.collectEntries { key, setting ->
        [key, (1..5).collect { value(setting, [process: one.name, attempt: it]) }]
    }
    byAttempt + [fates: (1..255).collectEntries { [it, fate(settings, one.name, it)] }]
})
