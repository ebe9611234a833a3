# frozen_string_literal: true

# Loaded into every Ruby of the command. It reports nothing until a test runner is defined.
module Cotenant
  FEED = ENV.fetch("COTENANT_FEED", "")
  ROOT = File.join(ENV.fetch("COTENANT_ROOT", Dir.pwd), "")
  REPORTS_SLEEPS = !ENV.fetch("COTENANT_SLEEPS", "").empty?
  TELLS_SITES = !ENV.fetch("COTENANT_SITES", "").empty?
  LONGEST_MESSAGE = 2000
  LOCK = Mutex.new
  HOOKS = { "Minitest::Test" => "cotenant_minitest", "RSpec::Core::Example" => "cotenant_rspec" }.freeze

  class << self
    def send_message(message)
      LOCK.synchronize do
        connect unless @pid == Process.pid
        @socket.write("#{JSON.generate(message)}\n")
      end
    end

    # Reports the block as one test. The block returns the test's result.
    def follow(test)
      # A runner that a test starts is none of cotenant's business.
      ENV.delete("COTENANT_FEED")
      send_message(start: { test: test })
      Thread.current.thread_variable_set(:cotenant_test, test)
      result = yield
    ensure
      Thread.current.thread_variable_set(:cotenant_test, nil)
      send_message(finish: { test: test, result: result || { outcome: "failed", message: "it stopped the run" } })
    end

    def running
      Thread.current.thread_variable_get(:cotenant_test)
    end

    # `stage` is :body or :teardown.
    def mark(stage)
      send_message(stage => { test: running }) if running
    end

    def wanted?(test)
      @lists ||= %w[COTENANT_SELECTION COTENANT_EXCLUSION].map { |variable| tests_in(variable) }
      wanted, excluded = @lists
      wanted ? wanted.key?(test) : !excluded&.key?(test)
    end

    def failure(error, file)
      frame = Array(error.backtrace).reverse.find { |line| line.start_with?("#{file}:", "#{relative(file)}:") }
      location = frame && "#{relative(file)}:#{frame[/:(\d+):in/, 1]}"
      message = error.message.to_s.dup.force_encoding("UTF-8").scrub.strip[0, LONGEST_MESSAGE]
      { outcome: "failed", message: message, location: location }
    end

    def relative(path)
      File.expand_path(path, ROOT).delete_prefix(ROOT)
    end

    def project?(frame)
      path = frame.absolute_path.to_s
      path.start_with?(ROOT) && !path.include?("/gems/")
    end

    # Coverage counts every file that is required after its start, but not what is evaluated.
    def load_hook(name)
      return if (@loaded ||= []).include?(name)

      @loaded << name
      path = File.join(__dir__, "#{name}.rb")
      Object.class_eval(File.read(path, encoding: "UTF-8"), path)
    end

    private

    # Each fork needs a line of its own. Loaded any earlier, json could be another version than Bundler wants.
    def connect
      require "json"
      require "socket"
      @pid = Process.pid
      @socket = UNIXSocket.new(FEED)
      hello = { pid: @pid, reports_sleeps: REPORTS_SLEEPS, marks_bodies: true, tells_sites: TELLS_SITES }
      @socket.write("#{JSON.generate(hello)}\n")
      return unless TELLS_SITES

      load_hook("cotenant_sites")
      Thread.new { Sites.answer_questions(@socket) }
    end

    def tests_in(variable)
      require "json"
      path = ENV.fetch(variable, "")
      JSON.parse(File.read(path, encoding: "UTF-8")).to_h { |test| [test, true] } unless path.empty?
    end
  end

  unless FEED.empty?
    name_of = Module.instance_method(:name)
    TracePoint.new(:end) do |point|
      hook = HOOKS[name_of.bind(point.self).call]
      load_hook("cotenant_sleeps") if hook && REPORTS_SLEEPS
      load_hook(hook) if hook
    end.enable
  end
end
